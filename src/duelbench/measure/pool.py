"""The workers that are alive together: one set of processes."""

import functools
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from duelbench.cells import Cell, Setup
from duelbench.measure import machine
from duelbench.measure.process import Limits
from duelbench.measure.runner import Runner
from duelbench.worker.replies import Loaded

_IMPORTS_BYTES = 10**9  # generous, for a framework and transformers without a model


class Pool:
    """Serves cells of one model, weights, seed and task."""

    def __init__(self, limits: Limits, scratch: Path, on_load: Callable[[Setup, Loaded], None]):
        self.limits = limits
        self._scratch, self._on_load = scratch, on_load
        self._runners: dict[str, Runner] = {}
        #: The ids of the setups that raced together at the latest shape, in the order they did.
        self.latest_groups: list[list[str]] = []

    def runner(self, cell: Cell) -> Runner:
        if cell.setup.id not in self._runners:
            on_load = functools.partial(self._on_load, cell.setup)
            self._runners[cell.setup.id] = Runner(cell, self.limits, self._scratch, on_load)
        return self._runners[cell.setup.id]

    def start(self, cells: Iterable[Cell]) -> None:
        """As many as surely fit; the others start when their time comes."""
        room = self.spare_bytes() // _IMPORTS_BYTES
        for cell in list(cells)[: max(room, 0)]:
            self.runner(cell).start()

    def spare_bytes(self) -> int:
        return machine.available_bytes() - self.limits.reserve_bytes

    def alive(self, but: Collection[Cell] = ()) -> list[Runner]:
        kept = {cell.setup.id for cell in but}
        return [r for key, r in self._runners.items() if r.process and key not in kept]

    def end(self, but: Collection[Cell] = ()) -> None:
        for runner in self.alive(but):
            runner.end()

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()


class LoadWatch:
    """Tells whether other programs, or a hypervisor, used our cores during a race."""

    def __init__(self, pool: Pool) -> None:
        self._processes = [runner.process for runner in pool.alive() if runner.process]
        self._started, self._before = time.monotonic(), self._others_s()

    def _others_s(self) -> float:
        return machine.busy_s() - sum(process.cpu_s() for process in self._processes)

    def saw_other_load(self) -> bool:
        wall_s = time.monotonic() - self._started
        tolerated_cores = max(0.2, 0.1 * machine.usable_cores())
        # The kernel counts in hundredths of a second, hence the allowance.
        return self._others_s() - self._before > tolerated_cores * wall_s + 0.1

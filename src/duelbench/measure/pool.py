"""The workers that are alive together: one set of processes."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from duelbench.cells import Cell
from duelbench.errors import StoreError
from duelbench.measure import machine
from duelbench.measure.process import Limits
from duelbench.measure.worker import Worker
from duelbench.worker.cache import Cache

_IMPORTS_BYTES = 10**9  # generous, for a framework and transformers without a model


def temporary_folder(parent: Path | None) -> tempfile.TemporaryDirectory[str]:
    try:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory("", "duelbench-", parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise StoreError.of("write", error.filename, error) from None


class Pool:
    """Has one worker for each label, which serves that label's cell in race after race."""

    def __init__(
        self,
        limits: Limits,
        scratch: Path,
        on_load: Callable[[Cell, Mapping[str, str]], None],
        cache: Cache | None = None,
    ) -> None:
        self._cache = cache and {"cache_dir": str(cache.home), "cache_limit": cache.limit_bytes}
        self.limits, self.scratch, self._on_load = limits, scratch, on_load
        self._workers: dict[str, Worker] = {}
        self._folders = contextlib.ExitStack()
        #: The labels that raced together at the latest shape, in the order they did.
        self.latest_groups: list[list[str]] = []

    def __getitem__(self, cell: Cell) -> Worker:
        if cell.label not in self._workers:
            folder = self._folders.enter_context(temporary_folder(self.scratch))
            folders = {"scratch": folder, **(self._cache or {})}
            self._workers[cell.label] = Worker(cell, self.limits, folders, self._on_load)
        return self._workers[cell.label]

    def start(self, cells: Iterable[Cell]) -> None:
        """As many as surely fit; the others start when their time comes."""
        room = self.spare_bytes() // _IMPORTS_BYTES
        for cell in list(cells)[: max(room, 0)]:
            self[cell].start()

    def spare_bytes(self) -> int:
        return machine.available_bytes() - self.limits.reserve_bytes

    def alive(self, but: Collection[Cell] = ()) -> list[Worker]:
        kept = {cell.label for cell in but}
        return [w for label, w in self._workers.items() if w.process and label not in kept]

    def end(self, but: Collection[Cell] = ()) -> None:
        for worker in self.alive(but):
            worker.end()

    def close(self) -> None:
        self.end()
        self._folders.close()


class LoadWatch:
    """Tells whether other programs, or a hypervisor, used our cores during a race."""

    def __init__(self, pool: Pool) -> None:
        self._processes = [worker.process for worker in pool.alive() if worker.process]
        self._started, self._before = time.monotonic(), self._others_s()

    def _others_s(self) -> list[tuple[float, float]]:
        ours_s = sum(process.cpu_s() for process in self._processes)
        return [(used_s - ours_s, spare) for used_s, spare in machine.shared_cpu()]

    def saw_other_load(self) -> bool:
        wall_s = time.monotonic() - self._started
        tolerated_cores = max(0.2, 0.1 * machine.usable_cores())
        # The kernel counts in hundredths of a second, hence the allowance.
        return any(
            now_s - before_s > (spare + tolerated_cores) * wall_s + 0.1
            for (now_s, spare), (before_s, _) in zip(self._others_s(), self._before, strict=False)
        )

"""The workers that are alive together."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from duelbench.core.cells import Cell
from duelbench.data.rows import is_on_texts
from duelbench.measure.checks.makers import Makers
from duelbench.measure.checks.steadiness import Steadiness
from duelbench.measure.host import machine
from duelbench.measure.scratch import temporary_folder
from duelbench.measure.workers.checkouts import Checkouts
from duelbench.measure.workers.environment import python_of, threads_of, variables_of
from duelbench.measure.workers.exporters import Exporters
from duelbench.measure.workers.process import Limits, Process, failure_in
from duelbench.measure.workers.worker import Worker
from duelbench.protocol.cache import Cache
from duelbench.protocol.job import Job

_IMPORTS_BYTES = 10**9  # generous, for a framework and transformers without a model
#: What an encoder does for each request, in a progress line's words.
_ENCODERS_WORK = {
    "encode": "preprocessing",
    "example": "making the example",
    "survey": "reading the checkpoint",
}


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
        self.checkouts, self.steadiness = Checkouts(scratch), Steadiness()
        self.exporters, self.makers = Exporters(), Makers(limits, scratch)
        self._workers: dict[str, Worker] = {}
        self._encoders: dict[str, Process] = {}
        #: Set by a search among the setups of ``task=predict``, where seconds count for more than
        #: memory: encoders stay for the next race, and the reference answers in batches.
        self.is_hurried = False
        self._folders = contextlib.ExitStack()
        #: The labels that raced together at the latest shape, in the order they did.
        self.latest_groups: list[list[str]] = []
        #: Where the latest turn ended, and so where the next begins.
        self.core: int | None = None

    def __getitem__(self, cell: Cell) -> Worker:
        if cell.label not in self._workers:
            folder = self._folders.enter_context(temporary_folder(self.scratch))
            folders = {"scratch": folder, **(self._cache or {}), **self.checkouts.folders_of(cell)}
            exporter = self.exporters.of(cell)
            self._workers[cell.label] = Worker(cell, self.limits, folders, self._on_load, exporter)
        return self._workers[cell.label]

    def start(self, cells: Iterable[Cell]) -> None:
        """As many as surely fit; the others start when their time comes."""
        room = self.spare_bytes() // _IMPORTS_BYTES
        for cell in list(cells)[: max(room, 0)]:
            self[cell].start()

    def ask_encoder(self, cell: Cell, do: str, **arguments: Any) -> Any:
        """A process of its own, so that what makes the inputs weighs on no setup's memory."""
        setup, threads = cell.setup, threads_of(cell.setup)
        folders = {"scratch": str(self.scratch), **self.checkouts.folders_of(cell)}
        job = Job.of(cell.workload, setup, threads=threads, **folders)
        key = repr((python_of(setup), setup.env, threads, job.module_dir))
        process = self._encoders.pop(key, None)
        # A tokeniser needs no framework, whose import would take most of the time.
        is_plain = self.is_hurried and is_on_texts(cell.workload) and not job.trust_remote_code
        variables = variables_of(cell) | ({"USE_TORCH": "0", "USE_TF": "0"} if is_plain else {})
        if job.module:  # or TensorFlow would take a whole card to make a few tensors
            variables["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        process = process or Process(python_of(setup), variables, self.limits)
        try:
            process.send(do, job=asdict(job), **arguments)
            with self.limits.activities.doing("inputs", _ENCODERS_WORK[do]):
                reply = process.receive(0)
            if "status" in reply:
                failure = failure_in(reply)
                failure.log = process.log.text()
                raise failure
            if self.is_hurried or job.module:
                process.pause()
                self._encoders[key] = process
        finally:
            if key not in self._encoders:
                process.end()
        return reply

    def spare_bytes(self) -> int:
        return machine.available_bytes() - self.limits.reserve_bytes

    def alive(self, but: Collection[Cell] = ()) -> list[Worker]:
        kept = {cell.label for cell in but}
        return [w for label, w in self._workers.items() if w.process and label not in kept]

    def holds_more_than(self, cells: Collection[Cell]) -> bool:
        """Return whether ``end`` could give these cells' workers more memory."""
        return bool(self.alive(but=cells)) or self.exporters.are_alive

    def end(self, but: Collection[Cell] = ()) -> None:
        self.exporters.end()
        while self._encoders:
            self._encoders.popitem()[1].end()
        self.end_workers(but)

    def end_workers(self, but: Collection[Cell] = ()) -> None:
        for worker in self.alive(but):
            worker.end()

    def retire(self) -> None:
        for worker in self.alive():
            worker.retire()

    def next_set(self) -> None:
        """Fresh processes, and a fresh chance for a setup that could not be loaded."""
        self.retire()
        for worker in self._workers.values():
            worker.cannot_load = None
        self.latest_groups = []

    def close(self) -> None:
        self.end()
        self._folders.close()


class LoadWatch:
    """Tells whether other programs, or a hypervisor, used our cores during a race."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._wall_s = pool, 0.0
        self._processes: list[Process] = []
        self._used_s = [0.0 for _ in machine.shared_cpu()]

    def start(self) -> None:
        """With the workers that are alive now, none of which may end before ``stop``."""
        self._processes = [worker.process for worker in self._pool.alive() if worker.process]
        self._count(-1)

    def stop(self) -> None:
        self._count(1)

    def _count(self, sign: int) -> None:
        ours_s = sum(process.cpu_s() for process in self._processes)
        self._wall_s += sign * time.monotonic()
        shares = zip(self._used_s, machine.shared_cpu(), strict=False)
        self._used_s = [so_far + sign * (used_s - ours_s) for so_far, (used_s, _) in shares]

    def saw_other_load(self) -> bool:
        tolerated_cores = max(0.2, 0.1 * machine.usable_cores())
        # The kernel counts in hundredths of a second, hence the tenth.
        return any(
            used_s > (spare + tolerated_cores) * self._wall_s + 0.1
            for used_s, (_, spare) in zip(self._used_s, machine.shared_cpu(), strict=False)
        )

"""The workers that are alive together."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from duelbench.core.cells import Cell
from duelbench.data.source import is_on_texts
from duelbench.measure.checks.makers import Makers
from duelbench.measure.checks.steadiness import Steadiness
from duelbench.measure.host import machine
from duelbench.measure.scratch import temporary_folder
from duelbench.measure.workers.checkouts import Checkouts
from duelbench.measure.workers.environment import threads_of, variables_of
from duelbench.measure.workers.exporters import Exporters
from duelbench.measure.workers.instances import Instances
from duelbench.measure.workers.interpreters import python_for_rows, python_of
from duelbench.measure.workers.process import Limits, Process, failure_in
from duelbench.measure.workers.worker import Worker
from duelbench.protocol.cache import Cache
from duelbench.protocol.job import Job

#: A generous guess at the memory of a framework and transformers, without a model.
_IMPORTS_BYTES = 10**9
#: What an encoder does for each request, in a progress line's words.
_ENCODERS_WORK = {
    "encode": "preprocessing",
    "example": "making the example",
    "survey": "reading the checkpoint",
}


@dataclass(frozen=True, kw_only=True)
class Shortcuts:
    """Ways to save seconds outside the timing. An ordinary sweep takes none of them."""

    #: An encoder stays for the next race, at the cost of its memory.
    keep_encoders: bool = False
    #: An encoder of texts imports no framework, which would take most of its time.
    tokenise_without_framework: bool = False
    #: What a reference has given in one race is not computed again for the next.
    remember_references: bool = False


#: For choosing among one checkpoint's setups, where seconds count for more than memory.
ALL_SHORTCUTS = Shortcuts(
    keep_encoders=True, tokenise_without_framework=True, remember_references=True
)


class Pool:
    """Has one worker for each label and instance, which serves its cell in race after race."""

    def __init__(
        self,
        limits: Limits,
        scratch: Path,
        on_load: Callable[[Cell, Mapping[str, str]], None],
        cache: Cache | None = None,
    ) -> None:
        self.limits = limits
        self.scratch = scratch
        self._on_load = on_load
        self.cache = cache
        self.checkouts = Checkouts(scratch)
        self.steadiness = Steadiness()
        self.exporters = Exporters()
        self.makers = Makers(limits, scratch)
        self._workers: dict[tuple[str, int], Worker] = {}
        self._workers_folders = contextlib.ExitStack()
        #: The encoders that stay for a later request, by what they were started with.
        self._paused_encoders: dict[str, Process] = {}
        self.shortcuts = Shortcuts()
        #: By a cell's id, what its answers were already found to be, by the names of ``Readings``.
        #: A race records that, and does not judge the cell again.
        self.judged: Mapping[str, Mapping[str, Any]] = {}
        #: Under ``remember_references``: a reference's outputs by its cell's id, and a name for
        #: each setup and sample that has given the makers' answers.
        self.reference_outputs: dict[str, Mapping[str, Any]] = {}
        self.verified: set[str] = set()
        #: The machine's peaks for profiles, by a dtype or a size in bytes, and by the threads.
        self.peaks: dict[tuple[str | int, int], float] = {}
        #: The labels that raced together at the latest shape, in the order they did.
        self.latest_groups: list[list[str]] = []
        #: The core on which the latest turn ended, and so on which the next begins.
        self.core: int | None = None

    def __getitem__(self, cell: Cell) -> Worker:
        """Return the worker for the cell's label. Of several instances, that is the first."""
        return self._worker_of(cell, 0)

    def instances_of(self, cell: Cell) -> Instances:
        """Return all the cell's workers. Those after the first are only ever timed."""
        return Instances([self._worker_of(cell, number) for number in range(cell.setup.instances)])

    def _worker_of(self, cell: Cell, instance: int) -> Worker:
        """Return a worker. A new one gets any warm parent that it needs."""
        if (cell.label, instance) not in self._workers:
            self._workers[cell.label, instance] = Worker(
                cell,
                self.limits,
                self._new_folders(cell),
                self._on_load if instance == 0 else lambda _cell, _facts: None,
                self.exporters.of(cell),
                instance,
            )
        return self._workers[cell.label, instance]

    def _new_folders(self, cell: Cell) -> dict[str, Any]:
        """Make a worker's scratch folder. Return the fields of its ``Job`` that name folders."""
        scratch = self._workers_folders.enter_context(temporary_folder(self.scratch))
        folders: dict[str, Any] = {"scratch": scratch, **self.checkouts.folders_of(cell)}
        if self.cache:
            folders |= {"cache_dir": str(self.cache.home), "cache_limit": self.cache.limit_bytes}
        return folders

    def start(self, cells: Iterable[Cell]) -> None:
        """Start the workers of as many cells as surely fit. The others start when needed."""
        fitting = max(self.spare_bytes() // _IMPORTS_BYTES, 0)
        for cell in list(cells)[:fitting]:
            self[cell].start()

    def ask_encoder(self, cell: Cell, request: str, **arguments: Any) -> Any:
        """Return an encoder's reply to the request, or raise its ``Failure``.

        An encoder is a process of its own, so that making the inputs weighs on no setup's memory.
        """
        setup = cell.setup
        folders = {"scratch": str(self.scratch), **self.checkouts.folders_of(cell)}
        job = Job.of(cell.workload, setup, threads=threads_of(setup), **folders)
        # A module's inputs come from the user's code, which needs the libraries of its model.
        python = python_of(cell) if job.module else python_for_rows(cell)
        key = repr((python, setup.env, job.threads, job.module_dir))
        encoder = self._paused_encoders.pop(key, None) or self._start_encoder(cell, python)
        try:
            encoder.send(request, job=asdict(job), **arguments)
            with self.limits.activities.doing("inputs", _ENCODERS_WORK[request]):
                reply = encoder.receive()
            if "status" in reply:
                failure = failure_in(reply)
                failure.log = encoder.log.text()
                raise failure
            if self.shortcuts.keep_encoders or job.module:
                encoder.pause()
                self._paused_encoders[key] = encoder
        finally:
            if key not in self._paused_encoders:
                encoder.end()
        return reply

    def _start_encoder(self, cell: Cell, python: str) -> Process:
        workload = cell.workload
        variables = variables_of(cell)
        needs_only_a_tokeniser = is_on_texts(workload) and not workload.trust_remote_code
        if self.shortcuts.tokenise_without_framework and needs_only_a_tokeniser:
            variables |= {"USE_TORCH": "0", "USE_TF": "0"}
        if workload.module:  # or TensorFlow would take a whole card to make a few tensors
            variables["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        return Process(python, variables, self.limits)

    def spare_bytes(self) -> int:
        """Return how much more memory workers may take. It is below 0 once they have too much."""
        return machine.available_bytes() - self.limits.reserve_bytes

    def alive(self, but: Collection[Cell] = ()) -> list[Worker]:
        """Return the workers that have a process, without those of the cells in ``but``."""
        left_out = {cell.label for cell in but}
        return [
            worker
            for (label, _instance), worker in self._workers.items()
            if worker.process and label not in left_out
        ]

    def holds_more_than(self, cells: Collection[Cell]) -> bool:
        """Return whether ``end`` could give these cells' workers more memory."""
        return bool(self.alive(but=cells)) or self.exporters.are_alive

    def end(self, but: Collection[Cell] = ()) -> None:
        """End every process of the pool, except for the workers of the cells in ``but``."""
        self.exporters.end()
        while self._paused_encoders:
            _, encoder = self._paused_encoders.popitem()
            encoder.end()
        self.end_workers(but)

    def end_workers(self, but: Collection[Cell] = ()) -> None:
        for worker in self.alive(but):
            worker.end()

    def retire(self) -> None:
        """Have every worker make way for a fresh process."""
        for worker in self.alive():
            worker.retire()

    def next_set(self) -> None:
        """Begin a set of fresh processes. A setup that could not be loaded gets another chance."""
        self.retire()
        for worker in self._workers.values():
            worker.cannot_load = None
        self.latest_groups = []

    def close(self) -> None:
        """End every process, and remove the workers' scratch folders."""
        self.end()
        self._workers_folders.close()

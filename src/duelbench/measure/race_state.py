"""What is known of one race so far. It outlives each set of processes."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from duelbench.core.cells import Cell, Race, grouped
from duelbench.core.results import Measurement, Progress
from duelbench.core.secrecy import without_passwords
from duelbench.measure.checks import outputs, screening
from duelbench.measure.checks.distances import Packed
from duelbench.measure.checks.verifying import Truth
from duelbench.measure.feeding import Feed
from duelbench.measure.host import machine
from duelbench.measure.workers import environment, interpreters
from duelbench.measure.workers.process import Failure
from duelbench.version import __version__

_CONTENDED = "Other programs used the CPU during timing. Stop them, and run the cell again."
_UNJUDGED = "quality not measured: lossy setups change answers, and only data= shows how many"
_UNJUDGED_MODULE = "quality not measured: lossy setups change answers, so try one on your own data"


@dataclass
class Reference:
    """The reference of the cells that must give the same outputs, and what it has given."""

    cell: Cell
    #: References are tried in one set of processes only, whether or not one of them runs.
    was_sought: bool = False
    outputs: Packed | None = None
    #: With ``data``: its answer for each row that is judged.
    answers: list[Any] | None = None
    #: With ``data``: the makers' answers that it was held against, and passed.
    truth: Truth | None = None
    #: Set where it did not match the makers' answers. Every cell that it vouches for fails so.
    refutation: Failure | None = None


class RaceState:
    """The measurement of each cell of a race as it grows, with the race's inputs and references.

    A cell that the declarations show to be ``unsupported`` has failed from the start, so nothing
    is ever asked of it.
    """

    def __init__(self, race: Race, memory_limit_bytes: int, so_far: Progress | None = None) -> None:
        self.race = race
        self._memory_limit_bytes = memory_limit_bytes
        #: The inputs of each workload, by its id.
        self.feeds: dict[str, Feed] = {}
        #: How many batches each profile covers, by its cell's id.
        self.profiled_batches: dict[str, int] = {}
        self.sets_done = 0
        self.turns_taken = 0
        #: When the first set of processes began the race, since the epoch. It is 0 until then.
        self.started_ms = 0
        self._measurements = {cell.id: _before_any_worker(cell) for cell in race}
        #: By ``Cell.computation``. Where every cell is unsupported, there is none.
        self.references: dict[tuple[str, str], Reference] = {}
        by_computation = grouped(self.without_failed(race), lambda cell: cell.computation)
        for computation, cells in by_computation.items():
            first_choice = outputs.reference_for(cells)
            self._measurements.setdefault(first_choice.id, _before_any_worker(first_choice))
            self.references[computation] = Reference(first_choice)
        if so_far:
            self._go_on_from(so_far)

    def _go_on_from(self, so_far: Progress) -> None:
        self.sets_done = so_far.sets
        for measurement in so_far.measurements:
            self._measurements[measurement.cell.id] = measurement
            self.started_ms = measurement.started_ms
            for sample in measurement.samples:
                self.turns_taken = max(self.turns_taken, sample.turn + 1)

    def __getitem__(self, cell: Cell) -> Measurement:
        return self._measurements[cell.id]

    def start_clock(self) -> float:
        """Return the reading of ``time.perf_counter`` that stands for the start of the race.

        Ask once for each set of processes. A resumed race may be on another machine, or after a
        reboot, so only the wall clock links one set to the next. Even if that clock has been set
        back, no new call seems to begin before the earlier ones have ended.
        """
        self.started_ms = self.started_ms or _now_ms()
        earlier = (sample for cell in self.race for sample in self[cell].samples)
        last_end_s = max((sample.ended_s or 0 for sample in earlier), default=0)
        elapsed_s = max(time.time() - self.started_ms / 1000, last_end_s)
        return time.perf_counter() - elapsed_s

    def update(self, cell: Cell, **changes: Any) -> None:
        """Set fields of the cell's measurement."""
        self._measurements[cell.id] = replace(self[cell], **changes)

    def keep_largest(self, cell: Cell, **values: float | None) -> None:
        """Raise fields of the cell's measurement to these values. None changes nothing."""
        for name, value in values.items():
            if value is not None:
                self.update(cell, **{name: max(value, getattr(self[cell], name) or 0)})

    def add_note(self, cell: Cell, note: str) -> None:
        self.update(cell, notes=(*self[cell].notes, note))

    def add_warning(self, cell: Cell, warning: str) -> None:
        if warning not in self[cell].warnings:
            self.update(cell, warnings=(*self[cell].warnings, warning))

    def fail(self, cell: Cell, failure: Failure, process: int) -> None:
        """Record that the cell failed in this set of processes.

        A cell that fails now and then is no result either, but its earlier sets are kept.
        """
        before = self[cell]
        failed = replace(
            failure.measurement_of(cell),
            samples=tuple(sample for sample in before.samples if sample.process < process),
            notes=before.notes,
            facts=before.facts,
            log=failure.log or before.log,
            files=before.files,
        )
        if failed.samples:
            when = f"in set {process + 1} of processes, after {process} good ones"
            failed = replace(failed, reason=f"{when}: {failed.reason}")
        if failure.status == "mismatch":
            failed = replace(
                failed, output_error=before.output_error, output_cosine=before.output_cosine
            )
        self._measurements[cell.id] = failed

    def has_failed(self, cell: Cell) -> bool:
        return self[cell].status != "ok"

    def without_failed(self, cells: Iterable[Cell]) -> list[Cell]:
        return [cell for cell in cells if not self.has_failed(cell)]

    @property
    def cells_left(self) -> list[Cell]:
        """The cells of the race that have not failed."""
        return self.without_failed(self.race)

    def choose_reference(self, computation: tuple[str, str]) -> Cell | None:
        """Choose the first reference that has not failed for the cells left, and return it."""
        cells = [cell for cell in self.cells_left if cell.computation == computation]
        for choice in outputs.references_for(cells):
            self._measurements.setdefault(choice.id, _before_any_worker(choice))
            if not self.has_failed(choice):
                self.references[computation].cell = choice
                return choice
        return None

    def progress(self) -> Progress:
        """Return the race so far, without the warnings that only a finished race can settle."""
        return Progress(self.sets_done, tuple(self._for_storing(cell) for cell in self.race))

    def close(self) -> list[Measurement]:
        """Delete the race's inputs, and return its finished measurements."""
        for feed in self.feeds.values():
            feed.delete()
        for cell in self.cells_left:
            self.update(cell, warnings=(*self[cell].warnings, *self._closing_warnings(cell)))
        return [self._for_storing(cell) for cell in self.race]

    def _for_storing(self, cell: Cell) -> Measurement:
        """Return the cell's measurement with what the driver knows of it, and with no password."""
        measurement = self[cell]
        setup = cell.setup
        facts = {
            **measurement.facts,
            **machine.facts(),
            "version.duelbench": __version__,
            **environment.facts_of(setup),
        }
        return replace(
            measurement,
            facts=facts,
            lossy=setup.is_lossy or None,
            notes=self._all_notes(cell),
            reason=without_passwords(measurement.reason),
            log=without_passwords(measurement.log),
            reference=self._reference_label(cell),
            resolved={
                "threads": str(environment.threads_of(setup)),
                "python": interpreters.python_of(cell),
                "memory_limit": f"{self._memory_limit_bytes / 1e6:.0f}MB",
            },
            started_ms=self.started_ms,
            ended_ms=_now_ms(),
        )

    def _all_notes(self, cell: Cell) -> tuple[str, ...]:
        notes = []
        if cell.setup.is_lossy and not self.has_failed(cell) and not cell.workload.data:
            notes.append(_UNJUDGED_MODULE if cell.workload.module else _UNJUDGED)
        notes += self[cell].notes
        notes += environment.notes_on(cell.setup)
        return tuple(dict.fromkeys(notes))

    def _reference_label(self, cell: Cell) -> str:
        """Return the label of what the cell's outputs were checked against, or "" if nothing."""
        if self[cell].output_error is None:
            return ""
        return replace(self.references[cell.computation].cell, across=cell.across).label

    def _closing_warnings(self, cell: Cell) -> list[str]:
        warnings = []
        if self[cell].contended:
            warnings.append(_CONTENDED)
        threads = environment.threads_of(cell.setup)
        cores = machine.usable_cores()
        if threads > cores:
            warnings.append(
                f"threads={threads} is more than the {cores} usable cores. Use threads={cores}."
            )
        if self[cell].output_error is None:
            reference = self[self.references[cell.computation].cell]
            warnings.append(
                f"Outputs were not checked: the reference, {reference.cell.label}, did not run "
                f"({reference.status}). Add a float32 setup without accelerator that does."
            )
        return warnings


def _before_any_worker(cell: Cell) -> Measurement:
    """Return an empty measurement, or a failed one if the declarations rule the cell out."""
    if failure := screening.declared_failure(cell):
        return failure.measurement_of(cell)
    return Measurement(cell=cell)


def _now_ms() -> int:
    return round(time.time() * 1000)

"""What is known of one race so far. It outlives each set of processes."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from duelbench.core.cells import Cell, Race, grouped
from duelbench.core.results import Measurement, Progress
from duelbench.core.secrecy import without_passwords
from duelbench.measure.checks import outputs
from duelbench.measure.checks.verifying import Truth
from duelbench.measure.feeding import Feed
from duelbench.measure.host import machine
from duelbench.measure.workers import environment
from duelbench.measure.workers.process import Failure
from duelbench.version import __version__

_CONTENDED = "Other programs used the CPU during timing. Stop them, and run the cell again."
_UNJUDGED = "quality not measured: lossy setups change answers, and only data= shows how many"
_UNJUDGED_MODULE = "quality not measured: lossy setups change answers, so try one on your own data"


class Scoreboard:
    def __init__(self, race: Race, memory_limit: int, so_far: Progress | None = None) -> None:
        self.race, self._memory_limit = race, memory_limit
        self.feeds: dict[str, Feed] = {}  # by the workload's id
        # These are by the cell's computation, within which alone outputs are checked.
        alike = grouped(race, lambda cell: cell.computation)
        self.references = {key: outputs.reference_for(cells) for key, cells in alike.items()}
        self.expected_answers: dict[tuple[str, str], list[Any]] = {}
        self.expected: dict[tuple[str, str], outputs.Packed] = {}
        self.truths: dict[tuple[str, str], Truth] = {}  # which the reference was held against
        self.refutations: dict[tuple[str, str], Failure] = {}  # where it did not match them
        self.has_read: set[tuple[str, str]] = set()  # its references are tried in one set only
        self.turns_taken = self.started_ms = 0
        self._found = {c.id: Measurement(cell=c) for c in (*self.references.values(), *race)}
        self.sets_done = so_far.sets if so_far else 0
        for found in so_far.measurements if so_far else ():
            self._found[found.cell.id], self.started_ms = found, found.started_ms
            self.turns_taken = max([self.turns_taken, *(s.turn + 1 for s in found.samples)])

    def __getitem__(self, cell: Cell) -> Measurement:
        return self._found[cell.id]

    def note(self, cell: Cell, **changes: Any) -> None:
        self._found[cell.id] = replace(self[cell], **changes)

    def note_peak(self, cell: Cell, **values: float | None) -> None:
        for name, value in values.items():
            if value is not None:
                self.note(cell, **{name: max(value, getattr(self[cell], name) or 0)})

    def warn(self, cell: Cell, warning: str) -> None:
        self.note(cell, warnings=tuple(dict.fromkeys([*self[cell].warnings, warning])))

    def fail(self, cell: Cell, failure: Failure, process: int) -> None:
        """A cell that fails now and then is no result either, but its earlier sets are kept."""
        found, failed = self[cell], failure.measurement_of(cell)
        reason = failed.reason
        kept = tuple(sample for sample in found.samples if sample.process < process)
        if kept:
            reason = f"in set {process + 1} of processes, after {process} good ones: {reason}"
        self._found[cell.id] = replace(
            failed,
            reason=reason,
            samples=kept,
            notes=found.notes,
            facts=found.facts,
            output_error=found.output_error if failure.status == "mismatch" else None,
            output_cosine=found.output_cosine if failure.status == "mismatch" else None,
            log=failure.log or found.log,
        )

    def standing(self, cells: Iterable[Cell]) -> list[Cell]:
        """Those that have not failed."""
        return [cell for cell in cells if self[cell].status == "ok"]

    def choose_reference(self, computation: tuple[str, str]) -> Cell | None:
        """Take the first reference that has not failed, for the cells that have not failed."""
        cells = self.standing(cell for cell in self.race if cell.computation == computation)
        for candidate in outputs.references_for(cells):
            if self._found.setdefault(candidate.id, Measurement(cell=candidate)).status == "ok":
                self.references[computation] = candidate
                return candidate
        return None

    def progress(self) -> Progress:
        """Without the warnings that only a finished race can settle."""
        finals = (replace(self._final(self[c]), warnings=self[c].warnings) for c in self.race)
        return Progress(self.sets_done, tuple(finals))

    def close(self) -> list[Measurement]:
        for feed in self.feeds.values():
            feed.delete()
        return [self._final(self[cell]) for cell in self.race]

    def _final(self, found: Measurement) -> Measurement:
        setup, reference = found.cell.setup, self.references[found.cell.computation]
        label = replace(reference, across=found.cell.across).label
        facts = {**found.facts, **machine.facts(), "version.duelbench": __version__}
        if found.status == "ok":
            found = replace(found, warnings=self._warnings(found, self[reference]))
        is_unjudged = setup.is_lossy and found.status == "ok" and not found.cell.workload.data
        unjudged = [_UNJUDGED_MODULE if found.cell.workload.module else _UNJUDGED] * is_unjudged
        return replace(
            found,
            facts=facts | environment.facts_of(setup),
            lossy=setup.is_lossy or None,
            notes=tuple(dict.fromkeys([*unjudged, *found.notes, *environment.notes_on(setup)])),
            reason=without_passwords(found.reason),
            log=without_passwords(found.log),
            reference="" if found.output_error is None else label,
            resolved={
                "threads": str(environment.threads_of(setup)),
                "python": environment.python_of(setup),
                "memory_limit": f"{self._memory_limit / 1e6:.0f}MB",
            },
            started_ms=self.started_ms,
            ended_ms=round(time.time() * 1000),
        )

    @staticmethod
    def _warnings(found: Measurement, reference: Measurement) -> tuple[str, ...]:
        threads, cores = environment.threads_of(found.cell.setup), machine.usable_cores()
        conditions = {
            _CONTENDED: found.contended,
            f"threads={threads} is more than the {cores} usable cores. Use threads={cores}.":
                threads > cores,
            f"Outputs were not checked: the reference, {reference.cell.label}, did not run "
            f"({reference.status}). Add a float32 setup without accelerator that does.":
                found.output_error is None,
        }  # fmt: skip
        return (*found.warnings, *(text for text, applies in conditions.items() if applies))

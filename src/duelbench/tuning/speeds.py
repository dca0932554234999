"""How fast each candidate is: as it was timed, or else the most that it is hoped to be."""

from functools import cached_property

from duelbench.core.cells import Cell
from duelbench.stats.capacity import rough_capacity_per_s
from duelbench.tuning import guesses
from duelbench.tuning.findings import Findings, RoughTiming
from duelbench.tuning.job import Job

#: Stands for the score of a setup that is of no use, so that others can be divided by it.
LOWEST_SCORE = 0.01


class Speeds:
    """A view of the findings' timings at one moment."""

    def __init__(self, job: Job, findings: Findings) -> None:
        self.job = job
        self.findings = findings
        self.timed: list[tuple[Cell, RoughTiming]] = [
            (cell, timing) for cell in job.every_cell if (timing := findings[cell].timing)
        ]

    def is_variant(self, cell: Cell) -> bool:
        return self.job.base_of(cell).id != cell.id

    def score(self, cell: Cell) -> float:
        """Return its speed over plain PyTorch's: as timed, or else the most that it may have."""
        if timing := self.findings[cell].timing:
            return timing.score
        if self.is_variant(cell):
            return self.score(self._varied_from(cell)) * self._hope_for_a_variant(cell)
        traits = guesses.traits_of(cell.setup, self.job.task)
        relatives = {known: s for known, s in self._scores_by_traits.items() if known <= traits}
        nearest = [known for known in relatives if not any(known < other for other in relatives)]
        return max(relatives[known] * guesses.gain_of(traits - known) for known in nearest)

    @cached_property
    def _scores_by_traits(self) -> dict[frozenset[str], float]:
        """The scores that hopes are reckoned from: the timed ones, and one for each engine."""
        timed = {
            guesses.traits_of(cell.setup, self.job.task): timing.score
            for cell, timing in self.timed
            if not self.is_variant(cell)
        }
        return {frozenset(): 1, **guesses.hopes_for_engines(timed), **timed}

    def _varied_from(self, variant: Cell) -> Cell:
        """Return the cell that a variant differs from in one change."""
        job = self.job
        return job.undivided(variant) if job.has_more_instances(variant) else job.base_of(variant)

    def _hope_for_a_variant(self, cell: Cell) -> float:
        """Return the most that the same change has gained for any other setup, or else a guess."""

        def form_of(one: Cell) -> tuple[object, ...]:
            return one.workload.id, one.setup.threads, one.setup.instances

        gains = [
            timing.score / self.score(self._varied_from(other))
            for other, timing in self.timed
            if form_of(other) == form_of(cell)
        ]
        return max(gains, default=guesses.GAIN_OF_A_VARIANT)

    def capacity_per_s(self, cell: Cell) -> float | None:
        """Return about the rate that it holds within ``--max-p99``, if both are known."""
        timing, max_p99_ms = self.findings[cell].timing, self.job.wishes.max_p99_ms
        if not (timing and max_p99_ms):
            return None
        return rough_capacity_per_s(timing.requests_ms, cell.setup.instances, max_p99_ms)

    def merit(self, cell: Cell) -> float:
        """Return what the goal ranks by: its score, or the part of it that a p99 leaves to use."""
        capacity_per_s = self.capacity_per_s(cell)
        if capacity_per_s is None:
            return self.score(cell)
        items_per_s = cell.setup.instances / self.item_s(cell)
        usable_share = capacity_per_s * cell.workload.batch / items_per_s
        return max(self.score(cell) * usable_share, LOWEST_SCORE)

    def item_s(self, cell: Cell) -> float:
        """Return one instance's seconds for an item: as timed, or else as its score suggests."""
        if timing := self.findings[cell].timing:
            return timing.item_s
        more_instances = cell.setup.instances / self.job.baseline.instances
        return self.job.item_s / self.score(cell) * more_instances

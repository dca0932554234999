"""Pair old cells with new ones, and say what changed between the two of each pair."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.core.results import Estimate, Result
from duelbench.report.content import stored_text
from duelbench.report.content.sections import in_order, shape_of
from duelbench.stats import unpaired
from duelbench.stats.verdicts import FASTER, SAME, SLOWER, UNSURE, verdict

#: Two peaks within this share of each other count as the same. docs/performance.md has the
#: measurement.
MEMORY_NOISE = 0.03
#: Statuses of a cell that its setup or its model rules out. All others but ``ok`` are failures.
RULED_OUT = ("too_long", "unsupported")


class Kind(enum.Enum):
    """What became of a cell, with the word for it."""

    # It is on one side only.
    MISSING = "missing"
    ADDED = "added"
    # It is on both sides, but was not timed on both.
    SAME_STATUS = "unchanged"
    OTHER_STATUS = "status"
    # It was timed on both sides.
    FASTER = "faster"
    SLOWER = "slower"
    SAME_SPEED = "same"
    UNSURE = "unsure"


_KIND_BY_VERDICT = {
    FASTER: Kind.FASTER,
    SLOWER: Kind.SLOWER,
    SAME: Kind.SAME_SPEED,
    UNSURE: Kind.UNSURE,
}


@dataclass(frozen=True)
class Change:
    """One cell's old side and its new side, of which one may be absent."""

    old: Result | None
    new: Result | None
    slowdown: Estimate | None = None  # new time over old, where both are ok

    @property
    def sides(self) -> list[Result]:
        """The sides that are present, the old one first."""
        return [side for side in (self.old, self.new) if side]

    @property
    def result(self) -> Result:
        """The side that stands for the cell: the new one, if there is one."""
        return self.sides[-1]

    @property
    def speedup(self) -> Estimate | None:
        """How many times as fast as the old side the new one is."""
        return self.slowdown.inverse if self.slowdown else None

    @property
    def kind(self) -> Kind:
        if self.new is None:
            return Kind.MISSING
        if self.old is None:
            return Kind.ADDED
        if self.speedup is None:
            return Kind.SAME_STATUS if self.old.status == self.new.status else Kind.OTHER_STATUS
        return _KIND_BY_VERDICT[verdict(self.speedup, self.new.margin)]

    @property
    def name(self) -> str:
        """The cell's name for both sides, which leaves out that one is the working tree."""
        return f"{shape_of(self.result)} {stored_text.series_without_working_tree(self.result)}"

    @property
    def is_ruled_out(self) -> bool:
        """Whether no side can run it, so that it has nothing to measure."""
        return all(side.status in RULED_OUT for side in self.sides)

    @property
    def lacks_inputs(self) -> bool:
        """Whether the inputs could not be made.

        The working tree makes the inputs of both sides, so that is the new side's failure.
        """
        return self.new is not None and self.new.facts.get("failed_in") == "inputs"

    @property
    def is_against_itself(self) -> bool:
        """Whether one sweep ran the same commit in the same environment on both sides."""
        old, new = self.old, self.new
        if not (old and new and new.twin == old.cell_id and "git_ref" in old.params):
            return False
        # git can be told to overlook a changed file, which the digest of the code still shows.
        code_digests = {side.facts.get("module_digest") for side in self.sides} - {None}
        return (
            old.facts.get("git_commit") == new.facts.get("git_commit")
            and all(side.facts.get("git_dirty") == "false" for side in self.sides)
            and old.params["python"] == new.params["python"]
            and len(code_digests) < 2
        )

    @property
    def has_other_outputs(self) -> bool | None:
        """Whether the outputs differ. None unless one sweep has compared the two sides."""
        if not (self.old and self.new and self.old.sweep == self.new.sweep):
            return None
        return self.new.twin_outputs != "same" if self.new.twin_outputs else None

    @property
    def peaks_mb(self) -> tuple[float, float] | None:
        """The old peak of memory and the new one, if both are known."""
        if self.old and self.new and self.old.memory_mb and self.new.memory_mb:
            return self.old.memory_mb, self.new.memory_mb
        return None

    @property
    def growth_mb(self) -> float:
        """How much larger the new peak is. It is 0 within the noise, and if a peak is unknown."""
        if not self.peaks_mb:
            return 0
        old_mb, new_mb = self.peaks_mb
        return new_mb - old_mb if abs(new_mb - old_mb) > MEMORY_NOISE * old_mb else 0


def between_sweeps(old: Sequence[Result], new: Sequence[Result]) -> list[Change]:
    """Pair the cells of two sweeps by their ids, and compare them by their processes' medians."""
    old_by_id = {result.cell_id: result for result in in_order(old)}
    new_by_id = {result.cell_id: result for result in in_order(new)}
    timed_on_both_sides = [
        cell_id
        for cell_id in old_by_id.keys() & new_by_id.keys()
        if old_by_id[cell_id].status == new_by_id[cell_id].status == "ok"
    ]
    slowdowns = {
        cell_id: unpaired.slowdown(
            old_by_id[cell_id].process_medians_ms or [],
            new_by_id[cell_id].process_medians_ms or [],
            comparisons=len(timed_on_both_sides),
        )
        for cell_id in timed_on_both_sides
    }
    return [
        Change(old_by_id.get(cell_id), new_by_id.get(cell_id), slowdowns.get(cell_id))
        for cell_id in old_by_id | new_by_id
    ]


def between_twins(results: Sequence[Result]) -> list[Change]:
    """Pair each cell with its twin, and compare them by the turns that they took side by side."""
    by_id = {result.cell_id: result for result in results}
    return [
        Change(by_id.get(new.twin), new, new.twin_slowdown) for new in in_order(results) if new.twin
    ]

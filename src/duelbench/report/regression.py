"""What changed between old and new cells, and whether that passes a gate."""

from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.report.sections import in_order
from duelbench.results import ANSWERS, Estimate, Result
from duelbench.stats import paired, unpaired

PASS, FAIL, CANNOT_TELL = 0, 1, 3


@dataclass(frozen=True)
class Change:
    old: Result | None
    new: Result | None
    slowdown: Estimate | None = None  # new time over old, where both are ok

    @property
    def result(self) -> Result:
        result = self.new or self.old
        assert result is not None
        return result

    @property
    def kind(self) -> str:
        if self.old is None or self.new is None:
            return "missing" if self.old else "added"
        if self.slowdown is None:
            return "unchanged" if self.old.status == self.new.status else "status"
        margin = self.new.margin
        found = paired.verdict(self.slowdown, margin)  # which speaks of speed, not of time
        return {"faster": "slower", "slower": "faster"}.get(found, found)

    def outcome(self, threshold: float) -> int:
        if self.new is None:
            return FAIL
        if self.slowdown:
            if self.slowdown.low is None or self.slowdown.high is None:
                return CANNOT_TELL
            if self.slowdown.low > 1 + threshold:
                return FAIL
            return PASS if self.slowdown.high <= 1 + threshold else CANNOT_TELL
        was = self.old.status if self.old else None
        if self.new.status not in ANSWERS:
            return FAIL if was is None or was in ANSWERS else CANNOT_TELL
        return FAIL if was == "ok" else PASS


def between_sweeps(old: Sequence[Result], new: Sequence[Result]) -> list[Change]:
    olds, news = ({r.cell_id: r for r in in_order(side)} for side in (old, new))
    timed = {key for key in olds.keys() & news if olds[key].status == news[key].status == "ok"}
    changes = []
    for key in olds | news:
        slowdown = None
        if key in timed:
            medians = [side[key].process_medians_ms or [] for side in (olds, news)]
            slowdown = unpaired.slowdown(medians[0], medians[1], comparisons=len(timed))
        changes.append(Change(olds.get(key), news.get(key), slowdown))
    return changes


def between_interpreters(results: Sequence[Result]) -> list[Change]:
    """Each later interpreter against the first, from the turns that they took side by side."""
    by_id = {result.cell_id: result for result in results}
    return [Change(by_id.get(r.twin), r, r.twin_slowdown) for r in in_order(results) if r.twin]


def gate(changes: Sequence[Change], threshold: float, is_whole: bool = True) -> int:
    """A gate that timed nothing, or saw only part of a sweep, has not shown that all is well."""
    outcomes = {change.outcome(threshold) for change in changes}
    if FAIL in outcomes:
        return FAIL
    has_timed = any(change.slowdown for change in changes)
    return PASS if outcomes == {PASS} and has_timed and is_whole else CANNOT_TELL

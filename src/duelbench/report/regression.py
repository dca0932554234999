"""What changed between old and new cells, and whether that passes a gate."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.report.sections import in_order
from duelbench.results import ANSWERS, Record
from duelbench.stats import paired, unpaired
from duelbench.stats.intervals import Estimate

PASS, FAIL, CANNOT_TELL = 0, 1, 3


@dataclass(frozen=True)
class Change:
    old: Record | None
    new: Record | None
    slowdown: Estimate | None = None  # new time over old, where both are ok

    @property
    def record(self) -> Record:
        record = self.new or self.old
        assert record is not None
        return record

    @property
    def kind(self) -> str:
        if self.old is None or self.new is None:
            return "missing" if self.old else "added"
        if self.slowdown is None:
            return "unchanged" if self.old.status == self.new.status else "status"
        margin = float(self.new.params["measure.margin"])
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


def between_sweeps(old: Sequence[Record], new: Sequence[Record]) -> list[Change]:
    olds, news = ({r.tags["cell_id"]: r for r in in_order(side)} for side in (old, new))
    timed = {key for key in olds.keys() & news if olds[key].status == news[key].status == "ok"}
    changes = []
    for key in olds | news:
        slowdown = None
        if key in timed:
            medians = [json.loads(side[key].tags["process_medians_ms"]) for side in (olds, news)]
            slowdown = unpaired.slowdown(medians[0], medians[1], comparisons=len(timed))
        changes.append(Change(olds.get(key), news.get(key), slowdown))
    return changes


def between_interpreters(records: Sequence[Record]) -> list[Change]:
    """Each later interpreter against the first, from the turns that they took side by side."""
    by_id = {record.tags["cell_id"]: record for record in records}
    changes = []
    for new in in_order(records):
        if "twin" in new.tags:
            found = new.tags.get("twin_slowdown")
            slowdown = Estimate(*json.loads(found)) if found else None
            changes.append(Change(by_id.get(new.tags["twin"]), new, slowdown))
    return changes


def gate(changes: Sequence[Change], threshold: float, is_whole: bool = True) -> int:
    """A gate that timed nothing, or saw only part of a sweep, has not shown that all is well."""
    outcomes = {change.outcome(threshold) for change in changes}
    if FAIL in outcomes:
        return FAIL
    has_timed = any(change.slowdown for change in changes)
    return PASS if outcomes == {PASS} and has_timed and is_whole else CANNOT_TELL

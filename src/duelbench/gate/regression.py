"""What changed between old and new cells, and whether that passes a gate."""

from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.core.keys import WORKING_TREE
from duelbench.core.results import Estimate, Result
from duelbench.report.content.sections import in_order, shape_of
from duelbench.stats import paired, unpaired

PASS, FAIL, CANNOT_TELL = 0, 1, 3
_OUTCOME_OF = {False: PASS, True: FAIL, None: CANNOT_TELL}
#: Two peaks within this share of each other count as the same. docs/performance.md has the
#: measurement.
MEMORY_NOISE = 0.03
#: Statuses of a cell that its setup or its model rules out. All others but ``ok`` are failures.
_RULED_OUT = ("too_long", "unsupported")


@dataclass(frozen=True)
class Growth:
    """One of the two."""

    share: float = 0
    mb: float = 0

    def __str__(self) -> str:
        return f"{self.mb:,.0f} MB" if self.mb else f"{self.share * 100:g}%"


@dataclass(frozen=True)
class Limits:
    """What fails a gate."""

    slower: float | None = None
    larger: Growth | None = None
    outputs: bool = False

    def __bool__(self) -> bool:
        return self != Limits()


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

    @property
    def name(self) -> str:
        """Both sides have it, so it leaves out that one of them is the working tree."""
        result = self.result
        parts = result.series.rsplit("-worktree", result.params.get("git_ref") == WORKING_TREE)
        return f"{shape_of(result)} {''.join(parts)}"

    @property
    def is_ruled_out(self) -> bool:
        """Whether no side can run it, so that it has nothing to measure."""
        return all(side.status in _RULED_OUT for side in (self.old, self.new) if side)

    @property
    def is_against_itself(self) -> bool:
        """Whether one sweep ran the same commit in the same environment on both sides."""
        old, new = self.old, self.new
        if not (old and new and new.twin == old.cell_id and "git_ref" in old.params):
            return False
        # git can be told to overlook a changed file, which the digest of the code still shows.
        digests = {side.facts.get("module_digest") for side in (old, new)} - {None}
        return (
            old.facts.get("git_commit") == new.facts.get("git_commit")
            and old.facts.get("git_dirty") == new.facts.get("git_dirty") == "false"
            and old.params["python"] == new.params["python"]
            and len(digests) < 2
        )

    @property
    def has_other_outputs(self) -> bool | None:
        is_of_twins = self.old and self.new and self.old.sweep == self.new.sweep
        found = self.result.twin_outputs if is_of_twins else ""
        return found != "same" if found else None

    @property
    def peaks_mb(self) -> tuple[float, float] | None:
        old, new = (side and side.memory_mb for side in (self.old, self.new))
        return (old, new) if old and new else None

    @property
    def growth_mb(self) -> float:
        """0 within the noise."""
        old, new = self.peaks_mb or (0, 0)
        return new - old if abs(new - old) > MEMORY_NOISE * old else 0

    def in_time(self, threshold: float) -> int:
        if self.slowdown:
            return _OUTCOME_OF[paired.exceeds(self.slowdown, threshold)]
        return self._by_status()

    @property
    def _lacks_inputs(self) -> bool:
        """The working tree makes the inputs of both sides, so that is the new side's failure."""
        return self.new is not None and self.new.facts.get("failed_in") == "inputs"

    def _by_status(self) -> int:
        if self.new is None or self._lacks_inputs:
            return FAIL
        was, now = self.old.status if self.old else None, self.new.status
        if was == "ok":
            return PASS if now == "ok" else FAIL
        if was is None or was in _RULED_OUT:
            return PASS if now in ("ok", *_RULED_OUT) else FAIL
        # Fitting into memory is a gain. After any other failure, the old speed is just unknown.
        return PASS if (was, now) == ("oom", "ok") else CANNOT_TELL

    def outcomes(self, limits: Limits) -> dict[str, int]:
        """For each limit that is set. A cell that did not run on both sides has only its status."""
        if self.is_against_itself and not self._lacks_inputs:
            return {"status": CANNOT_TELL}  # whatever differs does so by chance
        found = {"status": self._by_status()}
        if limits.slower is not None:
            found = {"time": self.in_time(limits.slower)}
        if limits.outputs:
            found["outputs"] = _OUTCOME_OF[self.has_other_outputs] if self.slowdown else PASS
        if limits.larger:
            found["memory"] = _OUTCOME_OF[self._outgrows(limits.larger)] if self.slowdown else PASS
        return found

    def _outgrows(self, limit: Growth) -> bool | None:
        """None where the peaks are unknown, or are over the limit by what may be noise."""
        if not self.peaks_mb:
            return None
        old, new = self.peaks_mb
        return new - old > limit.mb + limit.share * old and (bool(self.growth_mb) or None)

    def outcome(self, limits: Limits) -> int:
        found = self.outcomes(limits).values()
        return FAIL if FAIL in found else max(found)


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


def between_twins(results: Sequence[Result]) -> list[Change]:
    """Each cell against its old side, from the turns that they took side by side."""
    by_id = {result.cell_id: result for result in results}
    return [Change(by_id.get(r.twin), r, r.twin_slowdown) for r in in_order(results) if r.twin]


def gate(changes: Sequence[Change], limits: Limits, is_whole: bool = True) -> int:
    """A gate that timed nothing, or saw only part of a sweep, has not shown that all is well."""
    outcomes = {change.outcome(limits) for change in changes}
    if FAIL in outcomes:
        return FAIL
    has_timed = any(change.slowdown for change in changes)
    return PASS if outcomes == {PASS} and has_timed and is_whole else CANNOT_TELL

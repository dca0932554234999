"""What ``compare`` and ``gate`` have to say, before any format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from duelbench.core import equipment
from duelbench.core.results import Result
from duelbench.gate import differences, regression
from duelbench.gate.regression import CANNOT_TELL, FAIL, PASS, Change, Limits
from duelbench.report.content import digits, quality, wording
from duelbench.report.content.listing import Listing
from duelbench.report.content.remarks import remarks
from duelbench.report.content.sections import sections_of

_OUTCOMES = {PASS: "pass", FAIL: "FAIL", CANNOT_TELL: "unsure"}
_UNDER = "under the limit"
_PAIRED_CURE = "To tell, raise measure.{}, or add measure.processes=6."
_AGAINST_ITSELF = (
    "Cannot tell: both sides are commit {}, so no change was measured. Change the working tree, "
    "or name the commit before your change, such as HEAD~1."
)
_UNPAIRED_CURE = (
    "Two sweeps are not paired, so only the variation between processes can tell. Run both "
    "with measure.processes=6 or more, or race both environments in one sweep: python=old,new."
)


@dataclass(frozen=True)
class Comparison:
    changes: Sequence[Change]
    limits: Limits
    is_paired: bool
    #: Sentences on what the sweeps lack.
    gaps: Sequence[str] = ()

    @property
    def code(self) -> int:
        return regression.gate(self.changes, self.limits, not self.gaps) if self.limits else PASS

    @property
    def of_modules(self) -> list[Result]:
        """Both sides of the user's own code, whose reasons and notes no other output has shown."""
        sides = (side for one in self.changes for side in (one.old, one.new) if side)
        return list({(r.sweep, r.cell_id): r for r in sides if "module" in r.params}.values())

    def sections(self) -> list[tuple[str, list[Change]]]:
        by_cell = {change.result.cell_id: change for change in self.changes}
        sections = sections_of([replace(change.result, sweep="") for change in self.changes])
        return [(one.title, [by_cell[r.cell_id] for r in one.results]) for one in sections]

    def listings(self) -> list[Listing]:
        header = ["cell", "old", "new", "change", *["gate"] * bool(self.limits)]
        return [
            Listing(
                "changes", f"{title}: median ms per call", header, [*map(self._row, own)], left=1
            )
            for title, own in self.sections()
        ]

    def _kind_of(self, change: Change) -> str:
        """A gate stops timing once a cell has passed, however open the rest is."""
        has_passed = self.limits.slower is not None and change.in_time(self.limits.slower) == PASS
        return _UNDER if change.kind == "unsure" and has_passed else change.kind

    def _row(self, change: Change) -> list[str]:
        said, result, mark = self._kind_of(change), change.result, quality.mark_of(change.result)
        if speedup := change.slowdown and change.slowdown.inverse:
            said = said if said == _UNDER else wording.phrase(speedup, result.margin)
            said += f"\n({digits.interval(speedup)})"
        return [
            change.name + (f"\n({mark})" if mark else ""),
            *map(digits.median_or_status, (change.old, change.new)),
            said,
            *([self._outcome_of(change)] if self.limits else []),
        ]

    def _outcome_of(self, change: Change) -> str:
        outcome = change.outcome(self.limits)
        return "skipped" if outcome == PASS and change.is_ruled_out else _OUTCOMES[outcome]

    @property
    def _is_against_itself(self) -> bool:
        return all(change.is_against_itself for change in self.changes)

    def findings(self) -> list[str]:
        changes, tally = self.changes, Counter(map(self._kind_of, self.changes))
        other = equipment.changes(
            (change.old for change in changes if change.old),
            (change.new for change in changes if change.new),
        )
        return [
            *self.gaps,
            "Cells: " + ", ".join(f"{n} {kind}" for kind, n in tally.items()) + ".",
            *differences.lines_on(changes),
            "Changed:\n  " + "\n  ".join(other) if other else "Same hardware and versions.",
            *remarks(self.of_modules, names_commits=False),
            *[self._cure] * self._needs_more_timing,
        ]

    @property
    def _cure(self) -> str:
        if not self.is_paired:
            return _UNPAIRED_CURE
        is_counted = self.changes[0].result.params["measure.samples"].isdecimal()
        return _PAIRED_CURE.format("samples" if is_counted else "max_seconds")

    @property
    def _needs_more_timing(self) -> bool:
        if (threshold := self.limits.slower) is None:
            return any(change.kind == "unsure" for change in self.changes)
        is_open = any(
            one.slowdown and one.in_time(threshold) == CANNOT_TELL for one in self.changes
        )
        return is_open and self.code == CANNOT_TELL and not self._is_against_itself

    def verdict(self) -> str:
        """Empty where no limit was set, unless a commit raced itself."""
        limits, code = self.limits, self.code
        if code != FAIL and self._is_against_itself:
            return _AGAINST_ITSELF.format(self.changes[0].result.facts["git_commit"][:12])
        slower, larger = f"{(limits.slower or 0) * 100:g}% slower", f"{limits.larger} larger"
        if code == FAIL:
            faults = {
                "time": f"is over {slower}, newly fails or is missing",
                "status": "newly fails or is missing",
                "outputs": "has other outputs",
                "memory": f"is more than {larger}",
            }
            outcomes = {pair for change in self.changes for pair in change.outcomes(limits).items()}
            found = (
                f"a cell {fault}" for name, fault in faults.items() if (name, FAIL) in outcomes
            )
            return f"Failed: {'; '.join(found)}."
        is_asked = {
            f"is more than {slower}": limits.slower is not None,
            "has other outputs": limits.outputs,
            f"is more than {larger}": limits.larger,
        }
        asked = " or ".join(filter(is_asked.get, is_asked))
        if code == PASS:
            return asked and f"Passed: no cell {asked}.{self._untimed}"
        return f"Cannot tell whether a cell {asked}.{self._untimed}"

    @property
    def _untimed(self) -> str:
        """A sentence to follow the verdict, if that does not rest on a timing of every cell."""
        untimed = sum(change.slowdown is None for change in self.changes)
        cells = digits.count(len(self.changes), "cell")
        return f" {untimed} of {cells} did not run on both sides." if untimed else ""

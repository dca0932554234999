"""What ``compare`` and ``gate`` have to say, before any format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from duelbench.core import equipment
from duelbench.core.results import Result
from duelbench.gate import causes, differences, judging
from duelbench.gate.judging import Check, Judgement
from duelbench.gate.regression import Change, Kind
from duelbench.gate.thresholds import Thresholds
from duelbench.report.content import digits, quality, wording
from duelbench.report.content.listing import Listing, with_asides
from duelbench.report.content.provenance import commit_of
from duelbench.report.content.remarks import remarks
from duelbench.report.content.sections import is_of_a_module, sections_of

_JUDGEMENT_WORDS = {Judgement.PASS: "pass", Judgement.FAIL: "FAIL", Judgement.CANNOT_TELL: "unsure"}
_UNDER_THE_LIMIT = "under the limit"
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
    thresholds: Thresholds
    #: Both sides are from one sweep, in which they took turns.
    is_paired: bool
    #: Sentences on what the sweeps lack.
    gaps: Sequence[str] = ()

    @cached_property
    def judgement(self) -> Judgement:
        """The judgement of all cells. Without thresholds, nothing can fail."""
        if not self.thresholds:
            return Judgement.PASS
        return judging.judge_all(self.changes, self.thresholds, is_whole=not self.gaps)

    @property
    def results_of_modules(self) -> list[Result]:
        """Both sides of the user's own code, whose reasons and notes no other output has shown."""
        sides = [side for change in self.changes for side in change.sides if is_of_a_module(side)]
        return list({(side.sweep, side.cell_id): side for side in sides}.values())

    def changes_by_title(self) -> dict[str, list[Change]]:
        """Group the changes as a report's sections would, were both sides one sweep."""
        by_id = {change.result.cell_id: change for change in self.changes}
        sections = sections_of([replace(change.result, sweep="") for change in self.changes])
        return {
            section.title: [by_id[result.cell_id] for result in section.results]
            for section in sections
        }

    # The tables

    def listings(self) -> list[Listing]:
        """Return a table for each section, with a row for each cell."""
        header = ["cell", "old", "new", "change"]
        if self.thresholds:
            header.append("gate")
        return [
            Listing(
                name="changes",
                title=f"{title}: median ms per call",
                header=header,
                rows=[self._row_of(change) for change in changes],
                text_columns=1,
            )
            for title, changes in self.changes_by_title().items()
        ]

    def _row_of(self, change: Change) -> list[str]:
        mark = quality.mark_of(change.result)
        row = [
            with_asides(change.name, f"({mark})" if mark else ""),
            digits.median_or_status(change.old),
            digits.median_or_status(change.new),
            self._change_in_words(change),
        ]
        if self.thresholds:
            judgement = judging.judge(change, self.thresholds)
            is_skipped = judgement is Judgement.PASS and change.is_ruled_out
            row.append("skipped" if is_skipped else _JUDGEMENT_WORDS[judgement])
        return row

    def _change_in_words(self, change: Change) -> str:
        if change.speedup is None:
            return change.kind.value
        if self._is_only_known_to_pass(change):
            phrase = _UNDER_THE_LIMIT
        else:
            phrase = wording.phrase(change.speedup, change.result.margin)
        return with_asides(phrase, f"({digits.interval(change.speedup)})")

    def _is_only_known_to_pass(self, change: Change) -> bool:
        """Return whether the cell is under the threshold, but neither faster, slower nor the same.

        A gate stops timing once a cell has passed, however open the rest is.
        """
        if change.kind is not Kind.UNSURE or self.thresholds.slower is None:
            return False
        return judging.judge_time(change, self.thresholds.slower) is Judgement.PASS

    # The lines below the tables

    def findings(self) -> list[str]:
        """Return the tally of the cells, what else differs, and what would settle open cells."""
        lines = [
            *self.gaps,
            self._tally(),
            *self._on_causes(),
            *differences.lines_on(self.changes),
            self._on_equipment(),
            *remarks(self.results_of_modules, names_commits=False),
        ]
        if self._needs_more_timing():
            lines.append(self._how_to_time_more())
        return lines

    def _tally(self) -> str:
        counts = Counter(
            _UNDER_THE_LIMIT if self._is_only_known_to_pass(change) else change.kind.value
            for change in self.changes
        )
        return f"Cells: {', '.join(f'{number} {kind}' for kind, number in counts.items())}."

    def _on_causes(self) -> list[str]:
        """Say where the time went in each profiled cell that fails by its time, or is slower."""
        threshold = self.thresholds.slower
        if threshold is None:
            slower = [change for change in self.changes if change.kind is Kind.SLOWER]
        else:
            slower = [
                change
                for change in self.changes
                if judging.judge_time(change, threshold) is Judgement.FAIL
            ]
        return list(filter(None, map(causes.line_on, slower)))

    def _on_equipment(self) -> str:
        changed = equipment.changes(
            [change.old for change in self.changes if change.old],
            [change.new for change in self.changes if change.new],
        )
        return "\n  ".join(["Changed:", *changed]) if changed else "Same hardware and versions."

    def _needs_more_timing(self) -> bool:
        threshold = self.thresholds.slower
        if threshold is None:
            return any(change.kind is Kind.UNSURE for change in self.changes)
        if self.judgement is not Judgement.CANNOT_TELL or self._is_against_itself():
            return False
        timed = [change for change in self.changes if change.slowdown]
        return Judgement.CANNOT_TELL in (judging.judge_time(change, threshold) for change in timed)

    def _how_to_time_more(self) -> str:
        if not self.is_paired:
            return _UNPAIRED_CURE
        goes_by_time = wording.fixed_samples_of(self.changes[0].result) is None
        key = "measure.max_seconds" if goes_by_time else "measure.samples"
        return f"To tell, raise {key}, or add measure.processes=6."

    def _is_against_itself(self) -> bool:
        return all(change.is_against_itself for change in self.changes)

    # The last line

    def conclusion(self) -> str:
        """Say whether the gate has passed.

        The text is empty where no threshold was set, unless a commit raced itself.
        """
        if self.judgement is Judgement.FAIL:
            return f"Failed: {'; '.join(f'a cell {fault}' for fault in self._faults_found())}."
        if self._is_against_itself():
            return _AGAINST_ITSELF.format(commit_of(self.changes[0].result))
        if not self.thresholds:
            return ""
        faults = " or ".join(self._faults_looked_for())
        if self.judgement is Judgement.PASS:
            text = f"Passed: no cell {faults}."
        else:
            text = f"Cannot tell whether a cell {faults}."
        if untimed := sum(1 for change in self.changes if change.slowdown is None):
            cells = digits.count(len(self.changes), "cell")
            text += f" {untimed} of {cells} did not run on both sides."
        return text

    def _faults_found(self) -> list[str]:
        failed_checks = {
            check
            for change in self.changes
            for check, judgement in judging.checks_of(change, self.thresholds).items()
            if judgement is Judgement.FAIL
        }
        faults = {
            Check.TIME: f"is over {self._slower_in_words()}, newly fails or is missing",
            Check.STATUS: "newly fails or is missing",
            Check.OUTPUTS: "has other outputs",
            Check.MEMORY: f"is more than {self.thresholds.larger} larger",
        }
        return [fault for check, fault in faults.items() if check in failed_checks]

    def _faults_looked_for(self) -> list[str]:
        faults = []
        if self.thresholds.slower is not None:
            faults.append(f"is more than {self._slower_in_words()}")
        if self.thresholds.other_outputs:
            faults.append("has other outputs")
        if self.thresholds.larger:
            faults.append(f"is more than {self.thresholds.larger} larger")
        return faults

    def _slower_in_words(self) -> str:
        return f"{(self.thresholds.slower or 0) * 100:g}% slower"

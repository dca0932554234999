"""Comparisons in words, the same in the terminal, in Markdown and in HTML.

The tag ``verdict`` calls all that is not proven ``unsure``. A reader needs to know whether that is
because two setups are close, because the evidence is thin, or because they never took turns.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from duelbench.core.results import Estimate, Result
from duelbench.report.content import digits
from duelbench.stats.analysis import RESPONSE_TIME
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN
from duelbench.stats.passes import calls_per_pass
from duelbench.stats.verdicts import FASTER, IS_BASELINE, SAME, SLOWER, is_probably_faster, verdict

#: Two setups are close if they are the same by this wider margin.
_MARGIN_OF_CLOSE = 0.1


class Finding(enum.Enum):
    """What a speed-up shows, with the words for it."""

    FASTER = "faster"
    SLOWER = "slower"
    TIE = "tie"
    CLOSE = "too close to call"
    PROBABLY_FASTER = "probably faster"
    PROBABLY_SLOWER = "probably slower"
    UNCLEAR = "unclear"
    NOT_COMPARED = "not compared"


class CellFinding(NamedTuple):
    """A finding, with a cell that it is about."""

    finding: Finding
    result: Result


_PROVEN = {FASTER: Finding.FASTER, SLOWER: Finding.SLOWER, SAME: Finding.TIE}
#: More measuring would say more about these.
_UNSETTLED = (Finding.PROBABLY_FASTER, Finding.PROBABLY_SLOWER, Finding.UNCLEAR)


def finding_of(speedup: Estimate | None, margin: float) -> Finding:
    """Return what a speed-up shows. Two cells that never took turns have None for it."""
    if speedup is None:
        return Finding.NOT_COMPARED
    if proven := _PROVEN.get(verdict(speedup, margin)):
        return proven
    if verdict(speedup, _MARGIN_OF_CLOSE) == SAME:
        return Finding.CLOSE
    if is_probably_faster(speedup, margin):
        return Finding.PROBABLY_FASTER
    if is_probably_faster(speedup.inverse, margin):
        return Finding.PROBABLY_SLOWER
    return Finding.UNCLEAR


def phrase(speedup: Estimate | None, margin: float) -> str:
    """Put a speed-up into a few words: ``5.3x slower``, ``probably faster (15x)``, ``tie``."""
    finding = finding_of(speedup, margin)
    if speedup and finding in (Finding.FASTER, Finding.SLOWER):
        return f"{digits.factor(speedup)} {finding.value}"
    if speedup and finding in (Finding.PROBABLY_FASTER, Finding.PROBABLY_SLOWER):
        return f"{finding.value} ({digits.factor(speedup)})"
    return finding.value


def paired_speedup(result: Result) -> Estimate | None:
    """Return the cell's speed-up over its baseline, if the two took turns."""
    return result.speedup if result.paired else None


def is_baseline(result: Result) -> bool:
    """Return whether the cell finished as the baseline of its race."""
    return result.verdict == IS_BASELINE


def is_challenger(result: Result) -> bool:
    """Return whether the cell has a speed-up over another cell."""
    return result.speedup is not None and not is_baseline(result)


def against_baseline(result: Result) -> str:
    """Say how a cell compares with its baseline. The text is empty unless both finished."""
    if result.speedup is None:
        return ""
    if is_baseline(result):
        return "baseline"
    text = phrase(paired_speedup(result), result.margin)
    return text + ending_for(result.speedup_basis) if result.paired else text


def ending_for(speedup_basis: str) -> str:
    """Return the words that follow a comparison which is not of the time for a call."""
    if speedup_basis == RESPONSE_TIME:
        return " to answer"
    return " per item" if speedup_basis else ""


def cures(findings: Sequence[CellFinding]) -> list[str]:
    """Say what would settle the findings that are open, in one sentence for each cause."""
    by_cause = {}
    for finding, result in findings:
        if finding is Finding.NOT_COMPARED:
            by_cause["timed apart"] = (
                "Setups that did not fit in memory together are not compared. "
                "To compare two, free some memory, or re-run just those two."
            )
        elif finding in _UNSETTLED:
            advice = _how_to_measure_more(result)
            by_cause["thin evidence"] = f"To settle what is unclear or only probable, {advice}."
    return list(by_cause.values())


def fixed_samples_of(result: Result) -> int | None:
    """Return ``measure.samples`` where the sweep set a number, and did not go by time."""
    samples = result.params["measure.samples"]
    return int(samples) if samples.isdecimal() else None


def _how_to_measure_more(result: Result) -> str:
    if int(result.params["measure.processes"]) > 1:
        return "raise measure.processes"
    samples = fixed_samples_of(result)
    if samples is None:
        return "raise measure.max_seconds"
    fewest = FEWEST_FOR_MEDIAN * (1 if result.rate else calls_per_pass(result, result.batch))
    if samples < fewest:
        return f"raise measure.samples to {fewest} or more"
    return "raise measure.samples"

"""Comparisons in words, the same in the terminal, in Markdown and in HTML.

The tag ``verdict`` calls all that is not proven ``unsure``. A reader needs to know whether that is
because two setups are close, because the evidence is thin, or because they never took turns.
"""

from collections.abc import Sequence

from duelbench.core.results import Estimate, Result
from duelbench.report.content import digits
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN
from duelbench.stats.paired import verdict
from duelbench.stats.passes import calls_per_pass

TIE, CLOSE, UNCLEAR, NOT_COMPARED = "tie", "too close to call", "unclear", "not compared"
PROBABLY_FASTER, PROBABLY_SLOWER = "probably faster", "probably slower"
#: More measuring would say more about these.
UNSETTLED = (PROBABLY_FASTER, PROBABLY_SLOWER, UNCLEAR)

#: Factors within which two setups are close, and beyond which they are far apart.
_NEAR, _FAR = 1.1, 1.5


def finding(speedup: Estimate | None, margin: float) -> str:
    """``faster``, ``slower`` or one of the words above. Without turns there is no speed-up."""
    if speedup is None:
        return NOT_COMPARED
    if (proven := verdict(speedup, margin)) != "unsure":
        return TIE if proven == "same" else proven
    if speedup.low and speedup.high and speedup.low >= 1 / _NEAR and speedup.high <= _NEAR:
        return CLOSE
    if _leans_up(speedup, margin):
        return PROBABLY_FASTER
    return PROBABLY_SLOWER if _leans_up(speedup.inverse, margin) else UNCLEAR


def _leans_up(speedup: Estimate, margin: float) -> bool:
    """The gain is large, or larger than the greatest loss that the interval allows."""
    value, low, _ = speedup
    return value > 1 + margin and (value > _FAR or value * (low or 0) > 1)


def phrase(speedup: Estimate | None, margin: float) -> str:
    """``5.3x slower``, ``probably faster (15x)``, ``tie``."""
    found = finding(speedup, margin)
    if speedup and found in ("faster", "slower"):
        return f"{digits.factor(speedup)} {found}"
    if speedup and found in (PROBABLY_FASTER, PROBABLY_SLOWER):
        return f"{found} ({digits.factor(speedup)})"
    return found


def paired_speedup(result: Result) -> Estimate | None:
    return result.speedup if result.paired else None


def is_challenger(result: Result) -> bool:
    return result.speedup is not None and result.verdict != "baseline"


def against_baseline(result: Result) -> str:
    if not is_challenger(result):
        return "baseline" if result.speedup else ""
    per_item = " per item" if result.speedup_basis and result.paired else ""
    return phrase(paired_speedup(result), result.margin) + per_item


def cures(findings: Sequence[tuple[str, Result]]) -> list[str]:
    """What would settle the findings that are open, each with a cell that it is about."""
    found = {}
    for word, result in findings:
        if word == NOT_COMPARED:
            found["apart"] = (
                "Setups that did not fit in memory together are not compared. "
                "To compare two, free some memory, or re-run just those two."
            )
        elif word in UNSETTLED:
            found["thin"] = f"To settle what is unclear or only probable, {_more_of(result)}."
    return list(found.values())


def _more_of(result: Result) -> str:
    if int(result.params["measure.processes"]) > 1:
        return "raise measure.processes"
    if not (samples := result.params["measure.samples"]).isdecimal():
        return "raise measure.max_seconds"
    fewest = FEWEST_FOR_MEDIAN * calls_per_pass(result, result.batch)
    least = f" to {fewest} or more" if int(samples) < fewest else ""
    return f"raise measure.samples{least}"

"""What the report of one of tune's races says in the place of a winner.

The fastest setup of such a race may change too many answers, or miss a limit. So only the decision
names a setup to use.
"""

import re
from collections.abc import Iterable, Sequence

from duelbench.core.cells import grouped
from duelbench.core.decision import (
    CONFIRMED,
    OUTCOME_TAG,
    PICKED,
    REJECTED,
    STAGE_TAG,
    TIMING_KEYS,
    WHY_TAG,
    Decision,
)
from duelbench.core.results import Result

_TITLES = {"search": "The search", "variants": "The race of variants"}
_REFUSED_KEY = re.compile(rf"\bmeasure\.({'|'.join(TIMING_KEYS)})\b|\bbaseline=")


def is_of_a_tune(results: Iterable[Result]) -> bool:
    """Whether any of them is. A re-run keeps its original's tags, but is an ordinary sweep."""
    return any(
        OUTCOME_TAG in result.facts or (STAGE_TAG in result.facts and not result.rerun_of)
        for result in results
    )


def is_rejected(result: Result) -> bool:
    return result.facts.get(OUTCOME_TAG) == REJECTED


def is_picked(result: Result) -> bool:
    return result.facts.get(OUTCOME_TAG) == PICKED


def is_deciding(results: Sequence[Result], decision: Decision) -> bool:
    """Whether this is the race that the decision's figures come from, and not an earlier one."""
    earlier = {race.sweep for race in decision.races[:-1]}
    return all(
        result.facts.get(STAGE_TAG, CONFIRMED) == CONFIRMED and result.sweep not in earlier
        for result in results
    )


def title_of(results: Sequence[Result], decision: Decision | None) -> str:
    """Name the race. It is empty unless all results are of one race of a tune."""
    if decision and is_deciding(results, decision):
        return "The confirming race"
    if not is_of_a_tune(results) or len({result.sweep for result in results}) > 1:
        return ""
    return _TITLES.get(results[0].facts.get(STAGE_TAG, ""), "A confirming race")


def outcomes_in_words(finished: Sequence[Result]) -> list[str]:
    """Say which setups were rejected and why, and why the fastest of the rest is not the pick."""
    if not any(OUTCOME_TAG in result.facts for result in finished):
        return ["This is a race of tune, whose decision alone says which setups meet the limits."]
    said = []
    for why, same in grouped(filter(is_rejected, finished), _why).items():
        said += [f"Rejected: {', '.join(result.label for result in same)} ({why})."]
    standing = [result for result in finished if not is_rejected(result)]
    fastest = max(standing, key=lambda result: result.timed.throughput, default=None)
    if fastest and _why(fastest):
        said.append(f"Not picked: {fastest.label} ({_why(fastest)}).")
    return said


def _why(result: Result) -> str:
    return result.facts.get(WHY_TAG, "")


def without_refused_advice(lines: Iterable[str], results: Sequence[Result]) -> list[str]:
    """For a tune's results, leave out each sentence that names a key which ``tune`` refuses.

    Notes and warnings are stored as text, and are written for any sweep.
    """
    if not is_of_a_tune(results):
        return list(lines)
    kept = []
    for line in lines:
        sentences = re.split(r"(?<=[.;]) ", line)
        usable = " ".join(one for one in sentences if not _REFUSED_KEY.search(one))
        if usable:
            kept.append(line if usable == line else f"{usable.rstrip('.;')}.")
    return kept

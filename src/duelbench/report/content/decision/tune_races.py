"""What the report of one of tune's races says in the place of a winner.

The fastest setup of such a race may change too many answers, or miss a limit. So only the decision
names a setup to use.
"""

from collections.abc import Iterable, Sequence

from duelbench.core.cells import grouped
from duelbench.core.decision import (
    CONFIRMED,
    LOADED,
    OUTCOME_TAG,
    PICKED,
    REJECTED,
    SEARCHED,
    STAGE_TAG,
    WHY_TAG,
    Decision,
)
from duelbench.core.results import Result

#: By the race's stage.
_TITLES = {
    SEARCHED: "A race of the search",
    LOADED: "A race under load",
    "variants": "The race of variants",
}


def is_of_a_tune(results: Iterable[Result]) -> bool:
    """Return whether any of the results is from a tune's race.

    A re-run keeps its original's tags, but is an ordinary sweep.
    """
    return any(
        OUTCOME_TAG in result.facts or (STAGE_TAG in result.facts and not result.rerun_of)
        for result in results
    )


def is_rejected(result: Result) -> bool:
    return result.facts.get(OUTCOME_TAG) == REJECTED


def is_picked(result: Result) -> bool:
    return result.facts.get(OUTCOME_TAG) == PICKED


def is_deciding(results: Sequence[Result], decision: Decision) -> bool:
    """Return whether the decision's figures come from this race, and not from a later one."""
    earlier_sweeps = {race.sweep for race in decision.races[:-1]}
    return all(
        result.facts.get(STAGE_TAG, CONFIRMED) == CONFIRMED and result.sweep not in earlier_sweeps
        for result in results
    )


def title_of(results: Sequence[Result], decision: Decision | None) -> str:
    """Name the race. The name is empty unless all results are of one race of a tune."""
    if decision and is_deciding(results, decision):
        return "The confirming race"
    if not is_of_a_tune(results) or len({result.sweep for result in results}) > 1:
        return ""
    return _TITLES.get(results[0].facts.get(STAGE_TAG, ""), "A confirming race")


def outcomes_in_words(finished: Sequence[Result]) -> list[str]:
    """Say which setups were rejected and why, and why the fastest of the rest is not the pick."""
    if not any(OUTCOME_TAG in result.facts for result in finished):
        return ["This is a race of tune, whose decision alone says which setups meet the limits."]
    sentences = [
        f"Rejected: {', '.join(result.label for result in rejected_alike)} ({why})."
        for why, rejected_alike in grouped(filter(is_rejected, finished), _why_it_lost).items()
    ]
    remaining = [result for result in finished if not is_rejected(result)]
    fastest = max(remaining, key=lambda result: result.timed.throughput, default=None)
    if fastest and _why_it_lost(fastest):
        sentences.append(f"Not picked: {fastest.label} ({_why_it_lost(fastest)}).")
    return sentences


def _why_it_lost(result: Result) -> str:
    return result.facts.get(WHY_TAG, "")

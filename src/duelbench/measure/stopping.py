"""Which cells of a race need another turn. It judges them as the analysis will."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from duelbench.core.cells import Cell
from duelbench.core.keys import Measure
from duelbench.core.results import Sample
from duelbench.stats import paired
from duelbench.stats.intervals import fewest_for_median, is_within, median_of
from duelbench.stats.offsets import ALLOWANCE, ASSUMED
from duelbench.stats.paired import ANYTIME, BY_SETS, FIXED, Method

FEWEST_CALLS = 5
#: A narrow interval from fewer turns than this is too often luck.
_FEWEST_TURNS_TO_BE_PRECISE = 10


class Entry(NamedTuple):
    turns: Sequence[Sample]  # one for each, from the race's first until it was dropped
    spent_ms: float
    is_renewed: bool
    twin: int | None = None  # the place of its old side


def method_for(measure: Measure) -> Method:
    if measure.processes > 1:
        return Method(BY_SETS)
    return Method(ANYTIME if measure.until == "verdict" else FIXED, ALLOWANCE)


def readings_for(cell: Cell, measure: Measure) -> dict[str, Any]:
    """What is stored with its samples, by the names of ``Readings``."""
    name, allowance, _ = method_for(measure)
    basis = "measured" if cell.setup.device == "cpu" else ASSUMED
    told = {"offset_allowance": allowance, "allowance_basis": basis} if allowance else {}
    return {"interval_method": name, **told}


def going_on(entries: Sequence[Entry], measure: Measure) -> list[int]:
    """Their places. The first entry is what the others are compared with."""
    turns, method = max(len(entry.turns) for entry in entries), method_for(measure)
    racing = [place for place, entry in enumerate(entries) if len(entry.turns) == turns]
    if len(entries) == 1:
        fewest = FEWEST_CALLS
    elif turns % 2:  # so that each has gone first as often as last
        return racing
    else:
        fewest = fewest_for_median(is_anytime=method.name == ANYTIME)
    if turns < fewest:
        return racing
    # They share their time and stop together, so that all saw the same machine.
    is_spent = statistics.fmean(entries[p].spent_ms for p in racing) >= measure.max_seconds * 1000
    if is_spent and turns >= _fewest_for_a_winner(len(entries), measure):
        return []
    if measure.threshold is not None and any(entry.twin is not None for entry in entries):
        return _astride(entries, racing, method, measure.threshold)
    if measure.until == "verdict" and len(entries) > 1:
        return _unsettled([entry.turns for entry in entries], racing, method, measure.margin)
    is_done = turns >= _FEWEST_TURNS_TO_BE_PRECISE and _are_precise(entries, measure)
    return [] if is_done else racing


def _fewest_for_a_winner(contenders: int, measure: Measure) -> int:
    if contenders == 1 or measure.processes > 1:
        return 0
    name, _, tail = method_for(measure).among(contenders)
    return fewest_for_median(tail, name == ANYTIME)


def _are_precise(entries: Sequence[Entry], measure: Measure) -> bool:
    """Looks at the intervals' widths and never at where they lie, which would breed winners."""
    first, *others = entries
    if not others:
        return is_within(median_of([turn.latency_ms for turn in first.turns]), measure.precision)
    # No number of turns narrows the allowance for a worker that stays.
    estimates = [
        paired.speedup(
            first.turns,
            other.turns,
            method_for(measure) if first.is_renewed and other.is_renewed else Method(),
        )
        for other in others
    ]
    return all(is_within(estimate, measure.precision) for estimate in estimates)


def _astride(
    entries: Sequence[Entry], racing: list[int], method: Method, threshold: float
) -> list[int]:
    """Those in a pair of twins whose slowdown may still be on either side of the threshold."""
    needed: set[int] = set()
    for new in racing:
        if (old := entries[new].twin) is not None and old in racing:
            slowdown = paired.speedup(entries[new].turns, entries[old].turns, method)
            needed |= {old, new} if paired.exceeds(slowdown, threshold) is None else set()
    return sorted(needed)


def _unsettled(
    sides: Sequence[Sequence[Sample]], racing: list[int], method: Method, margin: float
) -> list[int]:
    """Those in a pair without a verdict: a cell and the baseline, or a cell and the leader."""
    leader, among_all = paired.leader_of(sides), method.among(len(sides))
    pairs = [(0, place, method) for place in racing]
    pairs += [(place, leader, among_all) for place in racing]
    needed: set[int] = set()
    for one, other, how in pairs:
        if one != other and {one, other} <= {*racing}:
            found = paired.verdict(paired.speedup(sides[one], sides[other], how), margin)
            needed |= {one, other} if found == "unsure" else set()
    return sorted(needed)

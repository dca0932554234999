"""Choose among the finalists of a confirmation, and say why each of the others lost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from duelbench.core.cells import Cell
from duelbench.core.decision import BASELINE, CONFIRMED, Candidate, Wishes
from duelbench.core.keys import Setup
from duelbench.core.results import Estimate
from duelbench.report.content import digits
from duelbench.stats.verdicts import FASTER, verdict
from duelbench.tuning.figures import Miss, Stage, candidate_of, misses_of
from duelbench.tuning.machines import with_capacity
from duelbench.tuning.naming import unmeasured

#: Files that differ by less than this factor are of one size.
_LIKE_SIZE = 1.05
#: Agreements that are closer than this differ by a few rows, which may be chance.
_LIKE_AGREEMENT = 0.005
#: The same for the ratio of two KL divergences, which go before a generator's agreement.
_LIKE_DIVERGENCE = 1.25


class Ranked(NamedTuple):
    cell: Cell
    candidate: Candidate
    misses: list[Miss]


def ranked(
    stage: Stage, baseline: Setup, wishes: Wishes, refused: Mapping[str, str]
) -> list[Ranked]:
    """The pick first, if any fits; then the others that fit, by speed; then the nearest misses.

    ``refused`` says, by the cell's id, why one cannot be handed over.
    """
    found = [_judged(cell, stage, baseline, wishes, refused) for cell in stage.cells.values()]
    missing = [one for one in found if one.misses]
    missing.sort(key=lambda one: sorted((m.times_over for m in one.misses), reverse=True))
    missing = list(map(_rejected, missing))
    if not (fitting := [one for one in found if not one.misses]):
        return missing
    first = fitting[0].cell
    fitting.sort(key=lambda one: -(stage.lead(one.cell, first) or Estimate(1)).value)
    tied = [one for one in fitting if not _is_behind(one.cell, fitting[0].cell, stage)]
    pick = _preferred(tied, stage)
    others = (_lost(one, _why(one, pick, stage)) for one in fitting if one is not pick)
    return [pick, *others, *missing]


def without_a_pick(finalists: Sequence[Ranked]) -> list[Ranked]:
    """For a race in which no rival was timed: those that fit the limits have beaten nothing."""
    unopposed = Miss(float("inf"), "no rival was timed beside it")
    return [
        one if one.misses else _lost(one._replace(misses=[unopposed]), unopposed.text)
        for one in finalists
    ]


def _judged(
    cell: Cell, stage: Stage, baseline: Setup, wishes: Wishes, refused: Mapping[str, str]
) -> Ranked:
    result, plain = stage.results[cell.id], replace(cell, setup=baseline)
    if not result.timing:
        failed = replace(unmeasured(cell, baseline), run_id=result.run_id)
        return Ranked(cell, failed, [Miss(float("inf"), failure_of(result.status, result.reason))])
    speedup = Estimate(1, 1, 1) if cell.id == plain.id else stage.speedup(cell, plain)
    one = candidate_of(cell, stage, speedup, baseline, wishes)
    one = replace(one, stage=CONFIRMED, is_baseline=cell.id == plain.id)
    if cell.id in stage.capacities:
        one = with_capacity(one, stage.capacities[cell.id], wishes)
    unfit = [refused[cell.id]] if cell.id in refused else []
    unfit += ["its outputs could not be checked"] * (result.output_error is None)
    if speedup is None:
        unfit.append(f"{BASELINE} was not timed beside it")
    return Ranked(cell, one, [*(Miss(float("inf"), t) for t in unfit), *misses_of(one, wishes)])


def failure_of(status: str, reason: str) -> str:
    """Return a failure in one line, which begins with its status. Its run has the whole reason."""
    first = reason.partition("\n")[0].removeprefix("RuntimeError: ")
    if status == "unsupported":  # where the library's own words may follow the cause
        first = first.partition(" here: ")[0]
    return f"{status}: {first[:300].rstrip('.')}"


def _is_behind(cell: Cell, other: Cell, stage: Stage) -> bool:
    """Return whether the cell is surely slower, and seemingly by more than the margin.

    Setups that did not fit in memory together have no interval. Only a wide gap tells them apart.
    """
    if cell is other or not (lead := stage.lead(other, cell)):
        return False
    margin = stage.results[cell.id].margin
    return verdict(lead, margin, margin_on_value_alone=True, trusts_wide_gap=True) == FASTER


def _preferred(tied: Sequence[Ranked], stage: Stage) -> Ranked:
    """Prefer the lossless or else a better agreement, then the smaller, then what the user has.

    ``tied`` begins with the one that seems fastest, which is taken if nothing else decides. Smaller
    files are not worth a setup that seems slower by more than the margin.
    """
    tied = [one for one in tied if not any(_changed_more(one, other) for other in tied)]
    tied = [
        one
        for one in tied
        if one.candidate.is_baseline or _seems_as_fast(one.cell, tied[0].cell, stage)
    ]
    smallest = min(map(_size, tied))
    tied = [one for one in tied if _size(one) <= smallest * _LIKE_SIZE]
    return next((one for one in tied if one.candidate.is_baseline), tied[0])


def _seems_as_fast(cell: Cell, other: Cell, stage: Stage) -> bool:
    lead = None if cell is other else stage.lead(other, cell)
    return not lead or lead.value <= 1 + stage.results[cell.id].margin


def _changed_more(one: Ranked, other: Ranked) -> bool:
    ours, theirs = one.candidate, other.candidate
    if ours.kl_divergence and theirs.kl_divergence and not (ours.lossless or theirs.lossless):
        return ours.kl_divergence > theirs.kl_divergence * _LIKE_DIVERGENCE
    return _likeness(one) + _LIKE_AGREEMENT < _likeness(other)


def _likeness(one: Ranked) -> float:
    return math.inf if one.candidate.lossless else one.candidate.agreement or 0


def _size(one: Ranked) -> float:
    return one.candidate.model_size_mb or float("inf")


def _why(one: Ranked, pick: Ranked, stage: Stage) -> str:
    speed = stage.lead(one.cell, pick.cell)
    assert speed
    is_behind = _is_behind(one.cell, pick.cell, stage)
    if stage.capacities:
        tie = f"it holds about {speed.value:.0%} of the pick's rate"
        if is_behind:
            return tie
    elif is_behind:
        return f"it is {digits.factor(speed)} slower than the pick ({digits.interval(speed)})"
    elif _is_behind(pick.cell, one.cell, stage):  # though the pick ties with a third that leads
        tie = f"it is {digits.interval(speed)} than the pick, which ties with the fastest"
    else:
        tie = f"its speed cannot be told from the pick's ({digits.interval(speed)})"
    if pick.candidate.lossless and not one.candidate.lossless:
        return f"{tie}, and it is lossy"
    if _changed_more(one, pick):
        return f"{tie}, and it changed more answers"
    if _size(one) > _size(pick) * _LIKE_SIZE:
        return f"{tie}, and its files are larger"
    return f"{tie}, and " + ("it is a change" if pick.candidate.is_baseline else "it seems slower")


def _rejected(one: Ranked) -> Ranked:
    why = ", and ".join(miss.text for miss in one.misses)
    return one._replace(candidate=replace(one.candidate, why=why, rejected=True))


def _lost(one: Ranked, why: str) -> Ranked:
    return one._replace(candidate=replace(one.candidate, why=why))

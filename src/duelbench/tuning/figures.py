"""A candidate's figures from its samples, and the limits that they miss."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from duelbench.catalog.heads import comparison_of
from duelbench.core.abilities import is_exact
from duelbench.core.cells import Cell
from duelbench.core.decision import Candidate, Wishes
from duelbench.core.results import Estimate, Result, Sample, percent_of
from duelbench.measure.workers.environment import threads_of
from duelbench.report.content import digits, likeness
from duelbench.stats import passes, shares
from duelbench.stats.analysis import compared
from duelbench.stats.intervals import geometric_mean_of
from duelbench.stats.limits import Fit, Limit, figure_of
from duelbench.stats.offsets import ALLOWANCE
from duelbench.stats.tail import p95_of

#: A peak is one reading. benchmarks/peak_memory.py holds it within this share of a bare script's.
MEMORY_ALLOWANCE = 0.1
#: A lossless setup whose agreement is surely below this has a fault that the output check missed.
_LEAST_OF_A_LOSSLESS = 0.99
_MOST_ROWS_NAMED = 100_000


@dataclass(frozen=True)
class Stage:
    """One measured race, by its cells' ids."""

    cells: dict[str, Cell]
    results: dict[str, Result]
    samples: dict[str, Sequence[Sample]]

    @property
    def timed(self) -> list[Cell]:
        return [cell for key, cell in self.cells.items() if self.results[key].timing]

    def speedup(self, cell: Cell, over: Cell) -> Estimate | None:
        """For each item. It has no interval unless the two took turns."""
        pair = [self.results[one.id] for one in (over, cell)]
        return compared(pair, self.samples, pair[0].label)[1].speedup


class Miss(NamedTuple):
    times_over: float  # infinite where it was not measured
    text: str
    is_of_agreement: bool = False


def unmeasured(cell: Cell, why: str = "") -> Candidate:
    one = cell.workload
    return Candidate(
        setup=cell.setup.label,
        threads=threads_of(cell.setup),
        batch=one.batch,
        padding=None if one.padding == "longest" else one.padding,
        lossless=is_exact(cell.setup),
        why=why,
    )


def candidate_of(cell: Cell, stage: Stage, speedup: Estimate | None, wishes: Wishes) -> Candidate:
    result, samples = stage.results[cell.id], stage.samples[cell.id]
    timing, memory_mb = result.timed, result.memory_mb
    tail = p95_of(samples, ALLOWANCE) if timing.latency_p95_ms else (None, None, None)
    speed, cost = speedup or (None, None, None), _cost(result, samples, wishes.price_per_hour)
    return replace(
        unmeasured(cell),
        run_id=result.run_id,
        speedup=speed[0],
        speedup_low=speed[1],
        speedup_high=speed[2],
        latency_median_ms=timing.latency_median_ms,
        latency_p95_ms=timing.latency_p95_ms,
        latency_p95_low_ms=tail[1],
        latency_p95_high_ms=tail[2],
        preprocess_ms=result.preprocess_ms,
        items_per_s=timing.items_per_s,
        agreement=result.agreement,
        agreement_low=result.agreement_low,
        agreement_high=result.agreement_high,
        agreement_rows=int(result.agreement_rows) if result.agreement_rows else None,
        agreement_measure=result.agreement_measure or None,
        neighbour_overlap=result.neighbour_overlap,
        neighbour_overlap_low=result.neighbour_overlap_low,
        neighbour_overlap_high=result.neighbour_overlap_high,
        verified_against=result.verified_against or None,
        recut_rows=int(result.recut_rows) if result.recut_rows else None,
        cut_agreement=result.cut_agreement,
        cut_agreement_low=result.cut_agreement_low,
        cut_agreement_high=result.cut_agreement_high,
        cut_agreement_rows=int(result.cut_agreement_rows) if result.cut_agreement_rows else None,
        cut_neighbour_overlap=result.cut_neighbour_overlap,
        cut_neighbour_overlap_low=result.cut_neighbour_overlap_low,
        cut_neighbour_overlap_high=result.cut_neighbour_overlap_high,
        accuracy=result.accuracy,
        accuracy_change=result.accuracy_change,
        peak_memory_mb=memory_mb,
        peak_memory_low_mb=memory_mb and memory_mb / (1 + MEMORY_ALLOWANCE),
        peak_memory_high_mb=memory_mb and memory_mb * (1 + MEMORY_ALLOWANCE),
        model_size_mb=result.model_size_mb,
        cost_per_million=cost[0],
        cost_per_million_low=cost[1],
        cost_per_million_high=cost[2],
    )


def _cost(result: Result, samples: Sequence[Sample], price: float | None) -> list[float | None]:
    """Of one process that preprocesses a batch and then runs it, without a pause."""
    if price is None:
        return [None] * 3
    call_ms, items = result.timed.latency_mean_ms, passes.items_per_call(result, result.batch)
    middle, low, high = geometric_mean_of([s.latency_ms for s in passes.evened(samples, result)])
    factors = 1, low and low / middle / (1 + ALLOWANCE), high and high / middle * (1 + ALLOWANCE)
    for_each_ms = price / 3.6 / items  # a million items, and 3.6 million ms in an hour
    return [f and (call_ms * f + (result.preprocess_ms or 0)) * for_each_ms for f in factors]


def rows_needed(least: float, share: float = 1) -> int | None:
    """For the lower end of this ``share`` of like answers to reach ``least``, if it can."""
    counts = itertools.accumulate(itertools.count(), lambda n, _: n + 1 + n // 200, initial=1)
    for rows in itertools.takewhile(lambda rows: rows <= _MOST_ROWS_NAMED, counts):
        agreement = shares.exact_share(math.floor(share * rows), rows)
        if Limit.at_least(least).judge(agreement) is Fit.FITS:
            return rows
    return None


def agreement_of(one: Candidate) -> Estimate | None:
    return figure_of(one.agreement, one.agreement_low, one.agreement_high)


def neighbours_of(one: Candidate) -> Estimate | None:
    return figure_of(one.neighbour_overlap, one.neighbour_overlap_low, one.neighbour_overlap_high)


def misses_of(one: Candidate, wishes: Wishes) -> list[Miss]:
    """Return each limit that the candidate is not shown to fit.

    A limit is held against the figure's unfavourable end. What is unknown is not known to fit.
    """
    p95_ms = figure_of(one.latency_p95_ms, one.latency_p95_low_ms, one.latency_p95_high_ms)
    memory_mb = figure_of(one.peak_memory_mb, one.peak_memory_low_mb, one.peak_memory_high_mb)
    misses = [
        _too_unlike(one, wishes.min_agreement),
        _too_few_neighbours(one, wishes.min_neighbours),
        _too_high("p95", p95_ms, wishes.max_p95_ms, "ms"),
        _too_high("memory", memory_mb, wishes.max_memory_mb, "MB"),
    ]
    return [miss for miss in misses if miss]


def _too_high(name: str, figure: Estimate | None, most: float | None, unit: str) -> Miss | None:
    if not most:
        return None
    if not (figure and figure.value and figure.high):
        return Miss(math.inf, f"its {name} was not measured")
    limit = Limit.at_most(most)
    if limit.judge(figure) is Fit.FITS:
        return None
    if limit.allows(figure.value):
        said = f"is {digits.significant(figure.value)} {unit}"
        said += f" and may be {digits.above(figure.high, most)} {unit}"
    else:
        said = f"is {digits.above(figure.value, most)} {unit}"
    return Miss(
        limit.times_beyond(figure.high), f"its {name} {said}, over the limit of {most:,.5g}"
    )


def _times_as_many_changes(share: float, least: float) -> float:
    """Return how many times as much has changed as a least share of like answers allows."""
    return (1 - share) / max(1 - least, 1e-9)


def _too_few_neighbours(one: Candidate, least: float | None) -> Miss | None:
    kept = neighbours_of(one)
    if not least or one.lossless or Limit.at_least(least).judge(kept) is Fit.FITS:
        return None
    if kept is None or kept.low is None:
        return Miss(math.inf, "its neighbours were not measured", True)
    text = f"it keeps {likeness.of_neighbours(one)}, and needs surely {least * 100:g}%"
    return Miss(_times_as_many_changes(kept.low, least), text, True)


def _too_unlike(one: Candidate, least: float) -> Miss | None:
    agreement = agreement_of(one)
    if one.lossless:
        limit_of_a_lossless = Limit.at_least(min(least, _LEAST_OF_A_LOSSLESS))
        if limit_of_a_lossless.judge(agreement) is not Fit.MISSES:
            return None
    if agreement is None or agreement.low is None:
        return Miss(math.inf, "its agreement was not measured", True)
    if Limit.at_least(least).judge(agreement) is Fit.FITS:
        return None
    value, low = agreement.value, agreement.low
    times_over, wanted = _times_as_many_changes(low, least), f"{least * 100:g}%"
    text = f"its agreement is {percent_of(value)}% on {one.agreement_rows:,} rows"
    if value <= least:  # then no number of rows would show that it fits
        return Miss(times_over, f"{text}, not above {wanted}", True)
    text += f" and may be {percent_of(low)}%, below {wanted}"
    # Of a mean, the lower end is the mean itself times that of rows which all agree.
    comparison = comparison_of(one.agreement_measure or "")
    is_mean = comparison is not None and not comparison.is_discrete
    needed = rows_needed(least / value) if is_mean else rows_needed(least, value)
    if needed and needed > (one.agreement_rows or 0):
        text += f"; about {needed:,} rows would show it"
    return Miss(times_over, text, True)

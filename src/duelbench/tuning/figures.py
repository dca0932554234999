"""A candidate's figures from its samples, and the limits that they miss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from duelbench.core.capacity import Capacity
from duelbench.core.cells import Cell
from duelbench.core.decision import Candidate, Wishes
from duelbench.core.keys import Setup
from duelbench.core.results import Estimate, Result, Sample, percent_of
from duelbench.data.drawing import MOST_ROWS
from duelbench.report.content import digits, likeness
from duelbench.stats import passes
from duelbench.stats.analysis import compared
from duelbench.stats.intervals import TAIL, geometric_mean_of
from duelbench.stats.latency import calls_at_once
from duelbench.stats.limits import Fit, Limit, figure_of
from duelbench.stats.offsets import ALLOWANCE
from duelbench.stats.sequential import rows_needed
from duelbench.stats.tail import p95_of
from duelbench.tuning.naming import unmeasured
from duelbench.tuning.proof import is_a_mean

#: A peak is one reading. benchmarks/peak_memory.py holds it within this share of a bare script's.
MEMORY_ALLOWANCE = 0.1
#: A lossless setup whose agreement is surely below this has a fault that the output check missed.
_LEAST_OF_A_LOSSLESS = 0.99
_MS_IN_AN_HOUR = 3_600_000
#: The fields that a candidate and ``Readings`` both have for its answers, beside their rows.
_FIGURES_OF_ANSWERS = (
    "agreement", "agreement_low", "agreement_high",
    "neighbour_overlap", "neighbour_overlap_low", "neighbour_overlap_high",
    "kl_divergence", "kl_divergence_low", "kl_divergence_high",
    "accuracy", "accuracy_change",
)  # fmt: skip


@dataclass(frozen=True)
class Stage:
    """One measured race, by its cells' ids."""

    cells: dict[str, Cell]
    results: dict[str, Result]
    samples: dict[str, Sequence[Sample]]
    #: After ``of``: each cell as it raced, with its rows.
    raced: dict[str, Cell] = field(default_factory=dict)
    #: Under the goal capacity: that of each cell that was timed.
    capacities: dict[str, Capacity] = field(default_factory=dict)

    def of(self, cells: Sequence[Cell]) -> "Stage":
        """Return the race by the ids of those of these cells that it holds, whatever their rows.

        A race chooses its own rows to time, and so has other ids for the same setups and shapes.
        """

        def key_of(cell: Cell) -> tuple[str, int, str]:
            return cell.setup.id, cell.workload.batch, cell.workload.padding

        wanted = {key_of(cell): cell for cell in cells}
        pairs = [
            (wanted[key_of(raced)], raced)
            for raced in self.cells.values()
            if key_of(raced) in wanted
        ]
        return Stage(
            cells={cell.id: cell for cell, _ in pairs},
            results={cell.id: self.results[raced.id] for cell, raced in pairs},
            samples={cell.id: self.samples[raced.id] for cell, raced in pairs},
            raced={cell.id: raced for cell, raced in pairs},
        )

    @property
    def timed(self) -> list[Cell]:
        return [cell for key, cell in self.cells.items() if self.results[key].timing]

    def speedup(self, cell: Cell, over: Cell) -> Estimate | None:
        """For each item. It has no interval unless the two took turns."""
        pair = [self.results[one.id] for one in (over, cell)]
        samples = {self.results[one.id].cell_id: self.samples[one.id] for one in (over, cell)}
        return compared(pair, samples, pair[0].label)[1].speedup

    def lead(self, cell: Cell, over: Cell) -> Estimate | None:
        """Return how many times as good for the goal one cell is: in speed, or in capacity.

        A ratio of capacities is given the doubt of the same two cells' speeds.
        """
        speedup = self.speedup(cell, over)
        if not (speedup and self.capacities):
            return speedup
        ratio = self.capacities[cell.id].compared_per_s / self.capacities[over.id].compared_per_s
        value, low, high = speedup
        return Estimate(ratio, low and ratio * low / value, high and ratio * high / value)


class Miss(NamedTuple):
    times_over: float  # infinite where it was not measured
    text: str


def candidate_of(
    cell: Cell, stage: Stage, speedup: Estimate | None, baseline: Setup, wishes: Wishes
) -> Candidate:
    """Return the figures of a cell that was timed in this race."""
    result, samples = stage.results[cell.id], stage.samples[cell.id]
    timing, memory_mb = result.timed, result.memory_mb
    tail = p95_of(samples, ALLOWANCE) if timing.latency_p95_ms else (None, None, None)
    speed = speedup or (None, None, None)
    first_token = _first_token_ms(result, samples) or (None, None, None)
    candidate = replace(
        unmeasured(cell, baseline),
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
        first_token_ms=first_token[0],
        first_token_low_ms=first_token[1],
        first_token_high_ms=first_token[2],
        later_tokens_per_s=result.later_tokens_per_s,
        timed_rows=int(result.timed_rows) if result.timed_rows else None,
        verified_against=result.verified_against or None,
        recut_rows=int(result.recut_rows) if result.recut_rows else None,
        cut_agreement=result.cut_agreement,
        cut_agreement_low=result.cut_agreement_low,
        cut_agreement_high=result.cut_agreement_high,
        cut_agreement_rows=int(result.cut_agreement_rows) if result.cut_agreement_rows else None,
        cut_neighbour_overlap=result.cut_neighbour_overlap,
        cut_neighbour_overlap_low=result.cut_neighbour_overlap_low,
        cut_neighbour_overlap_high=result.cut_neighbour_overlap_high,
        peak_memory_mb=memory_mb,
        peak_memory_low_mb=memory_mb and memory_mb / (1 + MEMORY_ALLOWANCE),
        peak_memory_high_mb=memory_mb and memory_mb * (1 + MEMORY_ALLOWANCE),
        model_size_mb=result.model_size_mb,
    )
    candidate = with_agreement(candidate, vars(result))
    if wishes.price_per_hour is None:
        return candidate
    hours = _hours_for_a_million(result, samples)
    price = wishes.price_per_hour
    return replace(
        candidate,
        hours_per_million=hours.value,
        cost_per_million=hours.value * price,
        cost_per_million_low=hours.low and hours.low * price,
        cost_per_million_high=hours.high and hours.high * price,
        currency=wishes.currency,
    )


def with_agreement(candidate: Candidate, readings: Mapping[str, Any]) -> Candidate:
    """Return the candidate with the agreement and the accuracy in these ``Readings``."""
    figures: dict[str, Any] = {name: readings.get(name) for name in _FIGURES_OF_ANSWERS}
    return replace(
        candidate,
        **figures,
        agreement_rows=int(readings.get("agreement_rows") or 0) or None,
        agreement_measure=readings.get("agreement_measure") or None,
    )


def _with_spread_of(value: float, samples: Sequence[Sample], result: Result) -> Estimate:
    """Give a time the interval that the spread of these samples' turns and the process allow."""
    middle, low, high = geometric_mean_of([s.latency_ms for s in passes.evened(samples, result)])
    if not (low and high):
        return Estimate(value)
    allowed = 1 + ALLOWANCE
    return Estimate(value, value * low / middle / allowed, value * high / middle * allowed)


def _first_token_ms(result: Result, samples: Sequence[Sample]) -> Estimate | None:
    if not result.timed.first_token_ms:
        return None
    firsts = [one._replace(latency_ms=one.first_token_ms) for one in samples if one.first_token_ms]
    return _with_spread_of(result.timed.first_token_ms, firsts, result)


def _hours_for_a_million(result: Result, samples: Sequence[Sample]) -> Estimate:
    """Return the time in which each instance preprocesses batches and runs them, with no pause."""
    calls = 10**6 / passes.items_per_call(result, result.batch) / calls_at_once(samples)
    mean_ms, low_ms, high_ms = _with_spread_of(result.timed.latency_mean_ms, samples, result)

    def hours_at(call_ms: float) -> float:
        return calls * (call_ms + (result.preprocess_ms or 0)) / _MS_IN_AN_HOUR

    return Estimate(hours_at(mean_ms), low_ms and hours_at(low_ms), high_ms and hours_at(high_ms))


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
    first_token_ms = figure_of(one.first_token_ms, one.first_token_low_ms, one.first_token_high_ms)
    misses = [
        too_divergent(one, wishes.max_kl),
        too_unlike(one, wishes.min_agreement),
        too_few_neighbours(one, wishes.min_neighbours),
        _too_high("first token", first_token_ms, wishes.max_first_token_ms, "ms"),
        _too_high("p95", p95_ms, wishes.max_p95_ms, "ms"),
        _too_high("memory", memory_mb, wishes.max_memory_mb, "MB"),
        _holds_no_rate(one.capacity),
    ]
    return [miss for miss in misses if miss]


def _holds_no_rate(capacity: Capacity | None) -> Miss | None:
    if capacity is None or (capacity.promised_per_s and capacity.compared_per_s):
        return None
    limit_ms = capacity.max_p99_ms
    if capacity.is_too_slow:
        said = f"{digits.above(capacity.alone_p99_ms, limit_ms)} ms, over"
    else:
        said = f"{digits.significant(capacity.alone_p99_ms)} ms, and at times over"
    text = f"with no request waiting its p99 is {said} the limit of {limit_ms:,.5g}"
    return Miss(max(capacity.alone_p99_ms / limit_ms, 1), text)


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


def too_divergent(one: Candidate, most: float | None) -> Miss | None:
    """Return the miss of a generator that is not shown to keep its KL divergence so low."""
    if not most:
        return None
    limit = Limit.at_most(most)
    divergence = figure_of(one.kl_divergence, one.kl_divergence_low, one.kl_divergence_high)
    fit = limit.judge(divergence)
    if fit is Fit.FITS or (one.lossless and fit is not Fit.MISSES):
        return None
    if divergence is None or divergence.high is None:
        return Miss(math.inf, "its KL divergence was not measured")
    verdict = "may be over" if limit.allows(divergence.value) else "is over"
    text = f"its KL divergence of {likeness.of_kl(one)}, on {one.agreement_rows:,} rows, {verdict}"
    return Miss(limit.times_beyond(divergence.high), f"{text} the limit of {most:g}")


def too_few_neighbours(one: Candidate, least: float | None) -> Miss | None:
    """Return the miss of a lossy embedder that is not shown to keep so many neighbours."""
    kept = neighbours_of(one)
    if not least or one.lossless or Limit.at_least(least).judge(kept) is Fit.FITS:
        return None
    if kept is None or kept.low is None:
        return Miss(math.inf, "its neighbours were not measured")
    text = f"it keeps {likeness.of_neighbours(one)}, and needs surely {least * 100:g}%"
    return Miss(_times_as_many_changes(kept.low, least), text)


def too_unlike(
    one: Candidate, least: float | None, risk: float = TAIL, most_rows: int = MOST_ROWS
) -> Miss | None:
    """Return the miss of one that is not shown to agree so far. Its interval has that ``risk``.

    It names the rows that would show it, unless they are more than ``most_rows``.
    """
    if least is None:
        return None
    agreement = agreement_of(one)
    if one.lossless:
        limit_of_a_lossless = Limit.at_least(min(least, _LEAST_OF_A_LOSSLESS))
        if limit_of_a_lossless.judge(agreement) is not Fit.MISSES:
            return None
    if agreement is None or agreement.low is None:
        return Miss(math.inf, "its agreement was not measured")
    if Limit.at_least(least).judge(agreement) is Fit.FITS:
        return None
    value, low = agreement.value, agreement.low
    times_over, wanted = _times_as_many_changes(low, least), f"{least * 100:g}%"
    text = f"its agreement is {percent_of(value)}% on {one.agreement_rows:,} rows"
    if value <= least:  # then no number of rows would show that it fits
        return Miss(times_over, f"{text}, not above {wanted}")
    text += f" and may be {percent_of(low)}%, below {wanted}"
    # Of a mean, the lower end is the mean itself times that of rows which all agree.
    is_mean = is_a_mean(one.agreement_measure or "")
    needed = rows_needed(least / value, 1, risk) if is_mean else rows_needed(least, value, risk)
    if needed and (one.agreement_rows or 0) < needed <= most_rows:
        text += f"; about {needed:,} rows would show it"
    return Miss(times_over, text)

"""The best throughput, inside a budget for latency or memory if there is one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from duelbench.core.cells import grouped
from duelbench.core.results import Result
from duelbench.report.content import digits, quality, tune_races, wording
from duelbench.report.content.listing import Listing
from duelbench.report.content.outcome import Outcome, outcomes_of
from duelbench.report.content.sections import Section, sections_of
from duelbench.stats.latency import fewest_for


def p95_needs(section: Section) -> str:
    """Say how to get the p95 that a cell lacks."""
    if tune_races.is_of_a_tune(section.results):
        return (
            "A p95 needs more calls. With --max-p95, tune times its finalists until they have one."
        )
    return f"A p95 needs {fewest_for(95)} samples; measure.samples={fewest_for(95)} takes them."


class _Miss(NamedTuple):
    times_over: float  # infinite where it was not measured
    text: str


@dataclass(frozen=True)
class Budget:
    latency_ms: float | None = None
    memory_mb: float | None = None
    p95_ms: float | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def title(self) -> str:
        limits = [f"{self.latency_ms:g} ms a call (median)"] if self.latency_ms else []
        limits += [f"{self.p95_ms:g} ms a call (p95)"] if self.p95_ms else []
        limits += [f"{self.memory_mb:,.0f} MB"] if self.memory_mb else []
        return "best throughput" + (f" within {' and '.join(limits)}" if limits else "")

    def misses(self, result: Result) -> list[_Miss]:
        """What was not measured is not known to fit."""
        timing = result.timed
        few = f"is unknown, with {timing.samples:.0f} of the {fewest_for(95)} samples it needs"
        checks = (
            ("median", timing.latency_median_ms, self.latency_ms, "ms", ""),
            ("p95", timing.latency_p95_ms, self.p95_ms, "ms", few),
            ("peak memory", result.memory_mb, self.memory_mb, "MB", "was not measured"),
        )
        return [
            _Miss(math.inf, f"{name} {unknown}")
            if value is None
            else _Miss(value / limit, f"{name} is {digits.above(value, limit)} {unit}")
            for name, value, limit, unit, unknown in checks
            if limit and (value is None or value > limit)
        ]


def _by_length(section: Section) -> list[tuple[int, list[Result]]]:
    """The cells that finished, less those that a tune has rejected."""
    lengths = sorted(grouped(section.results, lambda result: result.seq_len).items())
    return [
        (seq_len, [r for r in members if r.timing and not tune_races.is_rejected(r)])
        for seq_len, members in lengths
    ]


def best_of(finished: Sequence[Result], budget: Budget) -> Result | None:
    allowed = (result for result in finished if not budget.misses(result))
    return max(allowed, key=lambda result: result.timed.throughput, default=None)


def choices(results: Sequence[Result], budget: Budget) -> Iterator[Result]:
    """One for each model and length where something fits."""
    for section in sections_of(results):
        yield from filter(None, (best_of(cells, budget) for _, cells in _by_length(section)))


def listing_of(section: Section, budget: Budget) -> Listing:
    outcomes = outcomes_of(section.results)
    rows: list[tuple[str, ...]] = []
    notes: list[str] = []
    for seq_len, finished in _by_length(section):
        if best := best_of(finished, budget):
            rows.append(_row(best, _doubts(best, outcomes[best.race], budget)))
            notes += _on_the_tail(best, finished, budget)
        else:
            has_run = any(r.timing for r in section.results if r.seq_len == seq_len)
            rows.append((str(seq_len or "-"), "nothing fits" if has_run else "nothing ran"))
            notes += [_nearest_miss(finished, budget)] if finished else []
    if budget.p95_ms and any(r.timing and not r.timing.latency_p95_ms for r in section.results):
        notes.append(f"A cell without a p95 never meets --max-p95. {p95_needs(section)}")
    if any(result.timing and tune_races.is_rejected(result) for result in section.results):
        notes.append("The setups that tune rejected are left out.")
    header = ("length", "setup", "batch", section.throughput_unit, "median ms", "p95 ms", "peak MB")
    return Listing("budget", f"{section.title}: {budget.title}", header, rows, notes)


def _doubts(best: Result, outcome: Outcome, budget: Budget) -> set[str]:
    """How it stands against those cells of its race that it has not beaten, and that fit too."""
    return {
        found
        for found, rival in outcome.unbeaten
        if outcome.leader and best in (rival, outcome.leader)
        if not budget.misses(outcome.leader if best is rival else rival)
    }


def _row(best: Result, doubts: set[str]) -> tuple[str, ...]:
    timing = best.timed
    doubt = "tied" if doubts <= {wording.TIE, wording.CLOSE} else "unproven"
    said = doubt * bool(doubts), quality.mark_of(best)
    return (
        str(best.seq_len or "-"),
        best.series + "".join(f"\n({word})" for word in said if word),
        str(best.batch),
        digits.significant(timing.throughput, 2),
        *map(digits.if_known, (timing.latency_median_ms, timing.latency_p95_ms, best.memory_mb)),
    )


def _nearest_miss(finished: Sequence[Result], budget: Budget) -> str:
    def distance(result: Result) -> tuple[list[float], float]:
        worst_first = sorted((miss.times_over for miss in budget.misses(result)), reverse=True)
        return worst_first, result.timed.latency_median_ms

    nearest = min(finished, key=distance)
    whose = ", and whose ".join(miss.text for miss in budget.misses(nearest))
    return f"{_at(nearest)} the nearest miss is {_named(nearest)}, whose {whose}."


def _on_the_tail(best: Result, finished: Sequence[Result], budget: Budget) -> Iterator[str]:
    at, p95_ms = _at(best), best.timed.latency_p95_ms
    if budget.latency_ms and not budget.p95_ms and p95_ms and p95_ms > budget.latency_ms:
        slow = digits.above(p95_ms, budget.latency_ms)
        yield f"{at} one call in 20 takes {slow} ms or more. --max-p95 sets a budget for that."
    if budget.p95_ms:
        lenient = Budget(min(budget.p95_ms, budget.latency_ms or math.inf), budget.memory_mb)
        untried = best_of([r for r in finished if not r.timed.latency_p95_ms], lenient)
        if untried and untried.timed.throughput > best.timed.throughput:
            yield f"{at} {_named(untried)} has more throughput and might fit, but has no p95."


def _at(result: Result) -> str:
    return f"At length {result.seq_len}," if result.seq_len else "Here,"


def _named(result: Result) -> str:
    return f"{result.series} at batch {result.batch}"

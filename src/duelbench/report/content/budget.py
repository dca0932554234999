"""A budget for latency and memory, and the cells with the best throughput inside it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from duelbench.core.cells import grouped
from duelbench.core.results import Result
from duelbench.report.content import digits
from duelbench.report.content.decision import tune_races
from duelbench.report.content.sections import Section, sections_of
from duelbench.stats.latency import fewest_for
from duelbench.stats.limits import Fit, Limit, figure_of


class Miss(NamedTuple):
    """A limit that a cell is not known to fit."""

    times_over: float  # infinite where the figure was not measured
    text: str


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The limits of ``report``. It is false if none is set."""

    latency_ms: float | None = None  # of the median
    memory_mb: float | None = None
    p95_ms: float | None = None

    def __bool__(self) -> bool:
        return bool(self.latency_ms or self.memory_mb or self.p95_ms)

    def misses(self, result: Result) -> list[Miss]:
        """Return the limits that a finished cell misses. What is unknown is not known to fit."""
        timing = result.timed
        too_few = f"is unknown, with {timing.samples:.0f} of the {fewest_for(95)} samples it needs"
        misses = [
            _miss_of("median", timing.latency_median_ms, self.latency_ms, "ms"),
            _miss_of("p95", timing.latency_p95_ms, self.p95_ms, "ms", if_unknown=too_few),
            _miss_of("peak memory", result.memory_mb, self.memory_mb, "MB"),
        ]
        return [miss for miss in misses if miss]

    def best_of(self, finished: Sequence[Result]) -> Result | None:
        """Return the cell with the best throughput among those that fit, if any does."""
        fitting = [result for result in finished if not self.misses(result)]
        return max(fitting, key=lambda result: result.timed.throughput, default=None)

    def choices(self, results: Sequence[Result]) -> Iterator[Result]:
        """Yield the best cell for each model and length at which something fits."""
        for section in sections_of(results):
            for eligible in eligible_by_length(section).values():
                if best := self.best_of(eligible):
                    yield best


def _miss_of(
    name: str,
    value: float | None,
    most: float | None,
    unit: str,
    if_unknown: str = "was not measured",
) -> Miss | None:
    if not most:
        return None
    limit = Limit.at_most(most)
    # A stored result has no interval for these figures.
    if limit.judge(figure_of(value), by_value_alone=True) is Fit.FITS:
        return None
    if value is None:
        return Miss(math.inf, f"{name} {if_unknown}")
    return Miss(limit.times_beyond(value), f"{name} is {digits.above(value, most)} {unit}")


def eligible_by_length(section: Section) -> dict[int, list[Result]]:
    """Return the cells that finished and that no tune has rejected, for each length in order."""
    by_length = grouped(section.results, lambda result: result.seq_len)
    return {
        seq_len: [cell for cell in cells if cell.timing and not tune_races.is_rejected(cell)]
        for seq_len, cells in sorted(by_length.items())
    }

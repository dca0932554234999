"""95% intervals."""

import functools
import math
import statistics
from collections.abc import Sequence

from scipy import special

from duelbench.results import Estimate

_TAIL = 0.025
#: With fewer values, even the smallest and the largest do not hold a median 95% of the time.
FEWEST_FOR_MEDIAN = 6


def is_within(estimate: Estimate, precision: float) -> bool:
    value, low, high = estimate
    if low is None or high is None:
        return False
    return value * (1 - precision) <= low and high <= value * (1 + precision)


@functools.cache
def _left_out(count: int) -> int:
    """How many of the smallest values, and of the largest, lie outside the median's interval."""
    rank = min(int(special.bdtrik(_TAIL, count, 0.5)) + 1, count)
    while rank >= 0 and special.bdtr(rank, count, 0.5) > _TAIL:
        rank -= 1
    return rank


def median_of(values: Sequence[float]) -> Estimate:
    """From order statistics, which assume no distribution: timings have long tails."""
    ordered = sorted(values)
    if len(ordered) < FEWEST_FOR_MEDIAN:
        return Estimate(statistics.median(ordered))
    rank = _left_out(len(ordered))
    return Estimate(statistics.median(ordered), ordered[rank], ordered[-1 - rank])


def geometric_mean_of(ratios: Sequence[float]) -> Estimate:
    """Student's interval on the logarithms of independent ratios."""
    logs = [math.log(ratio) for ratio in ratios]
    if len(logs) < 2:
        return Estimate(ratios[0])
    return around(statistics.fmean(logs), statistics.variance(logs) / len(logs), len(logs) - 1)


def around(log_ratio: float, variance: float, freedom: float, tail: float = _TAIL) -> Estimate:
    reach = min(-float(special.stdtrit(freedom, tail)) * math.sqrt(variance), 100.0)
    return Estimate(*(math.exp(log_ratio + step) for step in (0, -reach, reach)))

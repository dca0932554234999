"""95% intervals."""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence

import numpy as np
from scipy import special

from duelbench.core.results import Estimate

TAIL = 0.025
#: With fewer values, even the smallest and the largest do not hold a median 95% of the time.
FEWEST_FOR_MEDIAN = 6


def is_within(estimate: Estimate, precision: float) -> bool:
    value, low, high = estimate
    if low is None or high is None:
        return False
    return value * (1 - precision) <= low and high <= value * (1 + precision)


@functools.cache
def _left_out(count: int, tail: float, is_anytime: bool) -> int:
    """How many of the smallest values, and of the largest, lie outside the median's interval.

    Below 0 if there is no interval. ``is_anytime`` bets on which side of the median each value
    falls, with every bias of the coin as likely. By Ville's inequality a fair coin seldom lets
    that bet grow much, however long it is watched.
    """
    below = np.arange(count // 2 + 1)
    if is_anytime:
        log_gain = special.betaln(below + 1, count - below + 1) + count * math.log(2)
        return int(np.sum(log_gain >= -math.log(2 * tail))) - 1
    return int(np.sum(special.bdtr(below, count, 0.5) <= tail)) - 1


def fewest_for_median(tail: float = TAIL, is_anytime: bool = False) -> int:
    return next(count for count in itertools.count(1) if _left_out(count, tail, is_anytime) >= 0)


def median_of(values: Sequence[float], tail: float = TAIL, is_anytime: bool = False) -> Estimate:
    """From order statistics, which assume no distribution: timings have long tails.

    With ``is_anytime`` the intervals after each value all hold at once, so any one may be chosen.
    """
    ordered = sorted(values)
    if (rank := _left_out(len(ordered), tail, is_anytime)) < 0:
        return Estimate(statistics.median(ordered))
    return Estimate(statistics.median(ordered), ordered[rank], ordered[-1 - rank])


def geometric_mean_of(ratios: Sequence[float], tail: float = TAIL) -> Estimate:
    """Student's interval on the logarithms of independent ratios."""
    logs = [math.log(ratio) for ratio in ratios]
    if len(logs) < 2:
        return Estimate(ratios[0])
    variance = statistics.variance(logs) / len(logs)
    return around(statistics.fmean(logs), variance, len(logs) - 1, tail)


def around(log_ratio: float, variance: float, freedom: float, tail: float = TAIL) -> Estimate:
    reach = min(-float(special.stdtrit(freedom, tail)) * math.sqrt(variance), 100.0)
    return Estimate(*(math.exp(log_ratio + step) for step in (0, -reach, reach)))

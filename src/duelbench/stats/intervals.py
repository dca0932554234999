"""95% intervals of medians and of ratios."""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence

import numpy as np
from scipy import special

from duelbench.core.results import Estimate

#: The risk that the truth lies beyond one end of an interval.
TAIL = 0.025
#: With fewer values, even the smallest and the largest do not hold a median 95% of the time.
FEWEST_FOR_MEDIAN = 6
#: The speed-up of a cell over itself.
EXACTLY_ONE = Estimate(1, 1, 1)
#: An interval reaches no further than this on a logarithmic scale, or its ends would overflow.
_LONGEST_LOG_REACH = 100.0


def is_within(estimate: Estimate, precision: float) -> bool:
    """Return whether both ends of the interval are within that share of the value."""
    value, low, high = estimate
    if low is None or high is None:
        return False
    return value * (1 - precision) <= low and high <= value * (1 + precision)


@functools.cache
def _outside_at_each_end(count: int, tail: float, is_anytime: bool) -> int:
    """Count how many of the smallest values, and of the largest, lie outside the median's interval.

    The count is below 0 if there is no interval. ``is_anytime`` bets on which side of the median
    each value falls, with every bias of the coin as likely. By Ville's inequality a fair coin
    seldom lets that bet grow much, however long it is watched.
    """
    below = np.arange(count // 2 + 1)
    if is_anytime:
        log_gain = special.betaln(below + 1, count - below + 1) + count * math.log(2)
        return int(np.sum(log_gain >= -math.log(2 * tail))) - 1
    return int(np.sum(special.bdtr(below, count, 0.5) <= tail)) - 1


def fewest_for_median(tail: float = TAIL, is_anytime: bool = False) -> int:
    """Return how many values a median needs to have an interval."""
    counts = itertools.count(1)
    return next(count for count in counts if _outside_at_each_end(count, tail, is_anytime) >= 0)


def median_of(values: Sequence[float], tail: float = TAIL, is_anytime: bool = False) -> Estimate:
    """Return the median, with an interval if there are enough values.

    The interval is from order statistics, which assume no distribution: timings have long tails.
    With ``is_anytime`` the intervals after each value all hold at once, so any one may be chosen.
    """
    ordered = sorted(values)
    median = statistics.median(ordered)
    outside = _outside_at_each_end(len(ordered), tail, is_anytime)
    if outside < 0:
        return Estimate(median)
    return Estimate(median, ordered[outside], ordered[-1 - outside])


def geometric_mean_of(ratios: Sequence[float], tail: float = TAIL) -> Estimate:
    """Return the geometric mean of independent ratios, with Student's interval on their logs."""
    logs = [math.log(ratio) for ratio in ratios]
    if len(logs) < 2:
        return Estimate(ratios[0])
    variance = statistics.variance(logs) / len(logs)
    return ratio_from_log(statistics.fmean(logs), variance, len(logs) - 1, tail)


def students_reach(variance: float, degrees_of_freedom: float, tail: float = TAIL) -> float:
    """Return how far Student's interval reaches to each side of a mean with this variance."""
    return -float(special.stdtrit(degrees_of_freedom, tail)) * math.sqrt(variance)


def ratio_from_log(
    log_ratio: float, variance: float, degrees_of_freedom: float, tail: float = TAIL
) -> Estimate:
    """Return a ratio with Student's interval, given its logarithm and the variance of that."""
    reach = min(students_reach(variance, degrees_of_freedom, tail), _LONGEST_LOG_REACH)
    return Estimate(math.exp(log_ratio), math.exp(log_ratio - reach), math.exp(log_ratio + reach))


def quotient_of(dividend: Estimate, divisor: Estimate) -> Estimate:
    """Divide one positive estimate by another.

    The interval comes from the far ends of both, and so errs on the wide side.
    """
    value = dividend.value / divisor.value
    if not (dividend.low and dividend.high and divisor.low and divisor.high):
        return Estimate(value)
    return Estimate(value, dividend.low / divisor.high, dividend.high / divisor.low)

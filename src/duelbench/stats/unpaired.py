"""The slowdown between two sweeps, which were not timed side by side."""

import math
import statistics
from collections.abc import Sequence

from duelbench.core.results import Estimate
from duelbench.stats.intervals import ratio_from_log

FEWEST_PROCESSES = 3
_RISK = 0.05
#: Keeps Welch's degrees of freedom defined where all processes took exactly as long.
_LEAST_VARIANCE = 1e-18


def slowdown(old_ms: Sequence[float], new_ms: Sequence[float], comparisons: int) -> Estimate:
    """Return new time over old, given each side's median for each of its processes.

    The interval is Welch's, on logarithms. The calls within a process say nothing of the next
    process, so they do not narrow it. Each end answers one question, with a risk of 5%. The lower
    end raises the alarm, and any of the ``comparisons`` can, so they share its risk. A pass needs
    every upper end, so they need not.
    """
    old_logs = [math.log(ms) for ms in old_ms]
    new_logs = [math.log(ms) for ms in new_ms]
    log_ratio = statistics.fmean(new_logs) - statistics.fmean(old_logs)
    if min(len(old_logs), len(new_logs)) < FEWEST_PROCESSES:
        return Estimate(math.exp(log_ratio))

    old_variance = _variance_of_mean(old_logs)
    new_variance = _variance_of_mean(new_logs)
    variance = old_variance + new_variance
    degrees_of_freedom = variance**2 / (
        old_variance**2 / (len(old_logs) - 1) + new_variance**2 / (len(new_logs) - 1)
    )
    with_shared_risk = ratio_from_log(log_ratio, variance, degrees_of_freedom, _RISK / comparisons)
    with_whole_risk = ratio_from_log(log_ratio, variance, degrees_of_freedom, _RISK)
    return Estimate(with_whole_risk.value, with_shared_risk.low, with_whole_risk.high)


def _variance_of_mean(values: Sequence[float]) -> float:
    return max(statistics.variance(values) / len(values), _LEAST_VARIANCE)

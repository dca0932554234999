"""Widen an interval by what turns cannot show: the offset that a process keeps for life."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from scipy import special

from duelbench.core.results import Estimate
from duelbench.stats.intervals import TAIL

#: Two processes of one setup are within this share of each other 95% of the time.
#: docs/performance.md has the measurement.
ALLOWANCE = 0.03
#: The values of the tag ``allowance_basis``: whether that was measured on the cell's device.
MEASURED = "measured"
ASSUMED = "assumed"

#: A stint is the turns that one pair of workers took together. This holds the ratios of each
#: stint's turns, by the number of the baseline's worker and that of the cell's.
Stints = Mapping[tuple[int, int], Sequence[float]]


def widened(
    of_turns: Estimate, stints: Stints, allowance: float, tail: float, is_anytime: bool
) -> Estimate:
    """Return the turns' estimate with an interval that also covers the workers' offsets.

    It is widened by the allowance, which fresh workers average out. If the stints differ by more
    than that, it is as wide as their spread.
    """
    value, low, high = of_turns
    if low is None or high is None:
        return of_turns
    if is_anytime:  # each pair of workers is one more look, and these shares add up to 1
        tail /= len(stints) * (len(stints) + 1)
    deviations = -float(special.ndtri(tail))
    deviation_of_one_pair = math.log1p(allowance) / -float(special.ndtri(TAIL))
    allowed_reach = deviations * (deviation_of_one_pair * math.sqrt(_variance_left(stints)))
    observed_reach = deviations * _standard_error(stints)

    def log_reach_towards(end: float) -> float:
        return max(math.hypot(math.log(end / value), allowed_reach), observed_reach)

    return Estimate(
        value, value * math.exp(-log_reach_towards(low)), value * math.exp(log_reach_towards(high))
    )


def _variance_left(stints: Stints) -> float:
    """Return the share of the offsets' variance that fresh workers have not averaged out.

    With n workers on each side that took equally many turns, it is 1 / n.
    """
    turns_by_worker: Counter[tuple[str, int]] = Counter()
    for (baseline_worker, cell_worker), ratios in stints.items():
        turns_by_worker["baseline", baseline_worker] += len(ratios)
        turns_by_worker["cell", cell_worker] += len(ratios)
    total = turns_by_worker.total()
    return 2 * sum((turns / total) ** 2 for turns in turns_by_worker.values())


def _standard_error(stints: Stints) -> float:
    """Return the standard error of the mean of the stints' log medians, weighted by their turns."""
    if len(stints) < 2:
        return 0.0
    logs = [math.log(statistics.median(ratios)) for ratios in stints.values()]
    weights = [len(ratios) for ratios in stints.values()]
    centre = statistics.fmean(logs, weights)
    variance = statistics.fmean([(log - centre) ** 2 for log in logs], weights)
    return math.sqrt(variance / (len(logs) - 1))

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
#: The tag ``allowance_basis`` on a device where that has not been measured.
ASSUMED = "assumed"

#: The turns' ratios, by the baseline's worker and the cell's.
Stints = Mapping[tuple[int, int], Sequence[float]]


def widened(
    of_turns: Estimate, stints: Stints, allowance: float, tail: float, is_anytime: bool
) -> Estimate:
    """By the allowance, which fresh workers average out; or to their spread, if that is more."""
    value, low, high = of_turns
    if low is None or high is None:
        return of_turns
    if is_anytime:  # each pair of workers is one more look, and these shares add up to 1
        tail /= len(stints) * (len(stints) + 1)
    deviations = -float(special.ndtri(tail))
    allowed = math.log1p(allowance) / -float(special.ndtri(TAIL)) * math.sqrt(_unaveraged(stints))
    seen = deviations * _standard_error(stints)
    down, up = (
        max(math.hypot(math.log(end / value), deviations * allowed), seen) for end in (low, high)
    )
    return Estimate(value, value * math.exp(-down), value * math.exp(up))


def _unaveraged(stints: Stints) -> float:
    """The share of the offsets' variance that is left: 1 / n, with n equal workers on each side."""
    turns: Counter[tuple[int, int]] = Counter()
    for workers, ratios in stints.items():
        turns.update(dict.fromkeys(enumerate(workers), len(ratios)))
    return 2 * sum((count / turns.total()) ** 2 for count in turns.values())


def _standard_error(stints: Stints) -> float:
    """Of the mean of the stints' medians, where each weighs as much as it has turns."""
    if len(stints) < 2:
        return 0.0
    logs = [math.log(statistics.median(ratios)) for ratios in stints.values()]
    turns = [len(ratios) for ratios in stints.values()]
    centre = statistics.fmean(logs, turns)
    return math.sqrt(statistics.fmean([(x - centre) ** 2 for x in logs], turns) / (len(logs) - 1))

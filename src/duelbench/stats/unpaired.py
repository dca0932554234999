"""Two sweeps that were not timed side by side."""

import math
import statistics
from collections.abc import Sequence

from duelbench.core.results import Estimate
from duelbench.stats.intervals import around

FEWEST_PROCESSES = 3
_RISK = 0.05


def slowdown(old_ms: Sequence[float], new_ms: Sequence[float], comparisons: int) -> Estimate:
    """New time over old, from each side's medians per process: Welch's interval on logarithms.

    The calls within a process say nothing of the next process, so they do not narrow it. Each
    end answers one question, with a risk of 5%. The lower end raises the alarm, and any of the
    ``comparisons`` can, so they share its risk. A pass needs every upper end, so they need not.
    """
    sides = [[math.log(ms) for ms in side] for side in (old_ms, new_ms)]
    centre = statistics.fmean(sides[1]) - statistics.fmean(sides[0])
    if min(map(len, sides)) < FEWEST_PROCESSES:
        return Estimate(math.exp(centre))
    shares = [max(statistics.variance(side) / len(side), 1e-18) for side in sides]
    parts = (share**2 / (len(side) - 1) for share, side in zip(shares, sides, strict=True))
    spread = sum(shares), sum(shares) ** 2 / sum(parts)
    low = around(centre, *spread, tail=_RISK / comparisons).low
    return around(centre, *spread, tail=_RISK)._replace(low=low)

"""One speed-up over many cells."""

import math
import statistics
from collections.abc import Sequence

from duelbench.core.results import Estimate


def overall_speedup(heats: Sequence[Sequence[Estimate]]) -> Estimate:
    """Return the geometric mean of the speed-ups of all cells, which are given heat by heat.

    The cells of a heat shared their processes, so their errors are taken to move as one and
    add up. Heats are independent, so theirs add in squares. More shapes therefore never narrow
    the interval; more models do.
    """
    speedups = [speedup for heat in heats for speedup in heat]
    centre = statistics.fmean(math.log(speedup.value) for speedup in speedups)
    if any(speedup.low is None or speedup.high is None for speedup in speedups):
        return Estimate(math.exp(centre))

    def log_reach_towards(end: str) -> float:
        reach_of_each_heat = [
            sum(math.log(getattr(speedup, end) / speedup.value) for speedup in heat)
            for heat in heats
        ]
        return math.hypot(*reach_of_each_heat) / len(speedups)

    return Estimate(
        math.exp(centre),
        math.exp(centre - log_reach_towards("low")),
        math.exp(centre + log_reach_towards("high")),
    )

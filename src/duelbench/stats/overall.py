"""One speed-up over many cells."""

import math
import statistics
from collections.abc import Sequence

from duelbench.core.results import Estimate


def overall_speedup(heats: Sequence[Sequence[Estimate]]) -> Estimate:
    """The geometric mean of all cells, given heat by heat.

    The cells of a heat shared their processes, so their errors are taken to move as one and
    add up. Heats are independent, so theirs add in squares. More shapes therefore never narrow
    the interval; more models do.
    """
    cells = [cell for heat in heats for cell in heat]
    centre = statistics.fmean(math.log(cell.value) for cell in cells)
    if any(cell.low is None or cell.high is None for cell in cells):
        return Estimate(math.exp(centre))

    def reach(end: str) -> float:
        sums = (sum(math.log(getattr(cell, end) / cell.value) for cell in heat) for heat in heats)
        return math.hypot(*sums) / len(cells)

    return Estimate(*(math.exp(centre + step) for step in (0, -reach("low"), reach("high"))))

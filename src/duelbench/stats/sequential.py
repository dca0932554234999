"""Judge rows a part at a time, and stop as soon as a limit is shown to be met.

An interval that is looked at again and again clears a limit by luck far more often than it claims.
So the looks are planned before any row is judged, and each gets its own part of the risk. Those
parts add up to the whole, however many of the looks are taken.
"""

import math
from typing import NamedTuple

from duelbench.core.results import Estimate
from duelbench.stats import shares
from duelbench.stats.intervals import TAIL

#: Each look has this many times the rows of the one before it.
_GROWTH = 1.5
_FEWEST_ROWS_OF_A_LOOK = 64
_MOST_ROWS_NAMED = 100_000


class Look(NamedTuple):
    """One moment at which the rows so far are held against the limit."""

    rows: int
    #: The chance of a wrong pass that it may take. At 0, a setup can fail here but not pass.
    risk: float


def looks_for(
    rows: int,
    least: float,
    risk: float,
    *,
    only_at_the_end: bool = False,
    fewest: int = _FEWEST_ROWS_OF_A_LOOK,
    fewest_to_pass: int = 0,
) -> list[Look]:
    """Plan the looks at so many rows, for a figure that has to be ``least`` or more.

    The last look has half of the risk, since close cases need it most. The rest goes in equal parts
    to the earlier looks that have rows enough for a pass. Without any, the last one has it all.
    No look has fewer rows than ``fewest``, and none with fewer than ``fewest_to_pass`` can pass.
    """
    sizes = [rows]
    while sizes[0] / _GROWTH >= fewest:
        sizes.insert(0, round(sizes[0] / _GROWTH))
    earlier = [] if only_at_the_end else [size for size in sizes[:-1] if size >= fewest_to_pass]
    while earlier and not can_pass(earlier[0], least, risk / 2 / len(earlier)):
        earlier.pop(0)
    risks = {size: risk / 2 / len(earlier) for size in earlier}
    risks[rows] = risk / 2 if earlier else risk
    return [Look(size, risks.get(size, 0)) for size in sizes]


def can_pass(rows: int, least: float, risk: float, share: float = 1) -> bool:
    """Return whether so many rows show ``least`` at that risk, if ``share`` of them agree."""
    if rows < 1:
        return False
    low = shares.exact_share(math.floor(share * rows), rows, risk).low
    return low is not None and low >= least


def rows_needed(least: float, share: float = 1, risk: float = TAIL) -> int | None:
    """Return about the fewest rows for which ``can_pass`` holds, or None if no file has so many."""
    rows = 1
    while rows <= _MOST_ROWS_NAMED:
        if can_pass(rows, least, risk, share):
            return rows
        rows += 1 + rows // 200
    return None


def best_case(figure: Estimate, rows: int, all_rows: int) -> float:
    """Return the figure for all rows, if the unseen ones are as good as its upper end allows."""
    high = 1 if figure.high is None else figure.high
    return min((figure.value * rows + high * (all_rows - rows)) / all_rows, 1)

"""Which cells of a race need another turn. It judges them as the analysis will."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from duelbench.core.cells import Cell
from duelbench.core.keys import Measure
from duelbench.core.results import Sample
from duelbench.stats import paired
from duelbench.stats.intervals import fewest_for_median, is_within, median_of
from duelbench.stats.limits import Fit, Limit
from duelbench.stats.offsets import ALLOWANCE, ASSUMED, MEASURED
from duelbench.stats.verdicts import UNSURE, verdict

#: The fewest turns of a cell that races alone.
FEWEST_CALLS = 5
#: A narrow interval from fewer turns than this is too often luck.
_FEWEST_TURNS_TO_BE_PRECISE = 10


class CellProgress(NamedTuple):
    """How far one cell has come in its race."""

    #: One sample for each turn, from the race's first until the cell was dropped.
    turns: Sequence[Sample]
    spent_ms: float
    #: Its worker gets replaced by fresh ones during the race.
    is_renewed: bool
    #: The index of its twin among the race's cells.
    twin: int | None = None


def method_for(measure: Measure) -> paired.Method:
    """Return how speed-ups get their intervals under these settings."""
    if measure.processes > 1:
        return paired.Method(paired.BY_SETS)
    return paired.Method(paired.ANYTIME if measure.until == "verdict" else paired.FIXED, ALLOWANCE)


def readings_for(cell: Cell, measure: Measure) -> dict[str, Any]:
    """Return that method as it is stored with a cell's samples, by the names of ``Readings``."""
    method = method_for(measure)
    readings: dict[str, Any] = {"interval_method": method.name}
    if method.allowance:
        readings["offset_allowance"] = method.allowance
        readings["allowance_basis"] = MEASURED if cell.setup.device == "cpu" else ASSUMED
    return readings


def going_on(cells: Sequence[CellProgress], measure: Measure) -> list[int]:
    """Return the indices of the cells that need another turn. Index 0 is the baseline."""
    turns = max(len(cell.turns) for cell in cells)
    racing = [index for index, cell in enumerate(cells) if len(cell.turns) == turns]
    if not _may_stop_after(turns, len(cells), measure):
        return racing

    # The cells share their time and stop together, so that all saw the same machine.
    mean_spent_ms = statistics.fmean(cells[index].spent_ms for index in racing)
    is_out_of_time = mean_spent_ms >= measure.max_seconds * 1000
    if is_out_of_time and turns >= _fewest_turns_for_a_winner(len(cells), measure):
        return []

    if measure.threshold is not None and any(cell.twin is not None for cell in cells):
        limit = Limit.on_slowdown(measure.threshold)
        return _undecided_against_twins(cells, racing, limit, method_for(measure))
    if measure.until == "verdict" and len(cells) > 1:
        return _without_a_verdict(cells, racing, measure)
    if turns >= _FEWEST_TURNS_TO_BE_PRECISE and _are_precise(cells, measure):
        return []
    return racing


def _may_stop_after(turns: int, cell_count: int, measure: Measure) -> bool:
    if cell_count == 1:
        return turns >= FEWEST_CALLS
    is_even = turns % 2 == 0  # so that each cell has gone first as often as last
    return is_even and turns >= fewest_for_median(is_anytime=method_for(measure).is_anytime)


def _fewest_turns_for_a_winner(cell_count: int, measure: Measure) -> int:
    if cell_count == 1 or measure.processes > 1:
        return 0
    method = method_for(measure).among(cell_count)
    return fewest_for_median(method.tail, method.is_anytime)


def _are_precise(cells: Sequence[CellProgress], measure: Measure) -> bool:
    """Return whether every interval is as narrow as ``measure.precision`` asks.

    It looks at the intervals' widths and never at where they lie, which would breed winners.
    """
    baseline, *others = cells
    if not others:
        latency_ms = median_of([turn.latency_ms for turn in baseline.turns])
        return is_within(latency_ms, measure.precision)
    for other in others:
        # No number of turns narrows the allowance for a worker that stays, so it is left out.
        are_renewed = baseline.is_renewed and other.is_renewed
        method = method_for(measure) if are_renewed else paired.Method()
        if not is_within(paired.speedup(baseline.turns, other.turns, method), measure.precision):
            return False
    return True


def _undecided_against_twins(
    cells: Sequence[CellProgress], racing: list[int], limit: Limit, method: paired.Method
) -> list[int]:
    """Return each cell whose slowdown may still be on either side of the limit, and its twin."""
    needed: set[int] = set()
    for new in racing:
        twin = cells[new].twin
        if twin is None or twin not in racing:
            continue
        slowdown = paired.speedup(cells[new].turns, cells[twin].turns, method)
        if limit.judge(slowdown) is Fit.UNDECIDED:
            needed |= {twin, new}
    return sorted(needed)


def _without_a_verdict(
    cells: Sequence[CellProgress], racing: list[int], measure: Measure
) -> list[int]:
    """Return both cells of each pair without a verdict.

    The pairs are each cell with the baseline, and each cell with the leader.
    """
    method = method_for(measure)
    leader = paired.leader_of([cell.turns for cell in cells])

    def is_unsure(first: int, second: int, method: paired.Method) -> bool:
        if first == second or first not in racing or second not in racing:
            return False
        speedup = paired.speedup(cells[first].turns, cells[second].turns, method)
        return verdict(speedup, measure.margin) == UNSURE

    needed: set[int] = set()
    for index in racing:
        if is_unsure(0, index, method):
            needed |= {0, index}
        if is_unsure(index, leader, method.among(len(cells))):
            needed |= {index, leader}
    return sorted(needed)

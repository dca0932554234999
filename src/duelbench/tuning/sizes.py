"""How many rows and calls a race gets, and about how long it will take."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from duelbench.core.cells import Cell
from duelbench.data.rows import usually_timed
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN
from duelbench.stats.latency import fewest_for
from duelbench.stats.passes import FEWEST_FOR_P95
from duelbench.tuning.guesses import CELL_S, RACE_S
from duelbench.tuning.job import Job
from duelbench.tuning.standings import Standings

#: The passes over the timed rows with which a cell is prepared and warmed up.
_UNTIMED_PASSES = 2

#: In a short race: a cell's time for one pass, by the goal.
#: Batches of like lengths need more rows to be made from.
_SHORT_PASS_S = {"latency": 0.2, "throughput": 0.6}

#: A confirming race may take this share of ``--minutes`` to time the usual number of rows.
_SHARE_FOR_CONFIRMING = 0.25
#: It takes more rows and turns, up to these numbers, as far as they fit into so many seconds.
_MOST_CONFIRMED_ROWS = 200
_MOST_CONFIRMING_TURNS = 20
_CHEAP_CONFIRMING_S = 20


class Sizes(NamedTuple):
    time_rows: int
    #: The timed calls of a cell at the largest batch.
    calls: int
    #: About what the whole race takes.
    seconds: float


class _Fewest(NamedTuple):
    """What a race times even where that takes longer than it should."""

    rows_of_a_short_race: int
    confirmed_rows: int
    confirmed_batches: int


def _fewest_in(job: Job) -> _Fewest:
    """Most of a generator's call is its new tokens, so its rows are slow and differ little."""
    if job.task.generates:
        return _Fewest(rows_of_a_short_race=1, confirmed_rows=2, confirmed_batches=1)
    return _Fewest(rows_of_a_short_race=4, confirmed_rows=20, confirmed_batches=4)


def for_a_short_race(cells: Sequence[Cell], standings: Standings) -> Sizes:
    batch = max(cell.workload.batch for cell in cells)
    row_s = sum(map(standings.item_s, cells))
    affordable = _SHORT_PASS_S[standings.job.wishes.goal] * len(cells) / row_s
    rows = max(
        min(affordable, usually_timed(batch)), _fewest_in(standings.job).rows_of_a_short_race
    )
    return _sizes(cells, standings, rows, FEWEST_FOR_MEDIAN)


def with_baselines(finalists: Sequence[Cell], standings: Standings) -> list[Cell]:
    """Return the cells of a confirming race: each finalist, and plain PyTorch at its shape."""
    job = standings.job
    cells = [one for cell in finalists for one in (replace(cell, setup=job.baseline), cell)]
    if not finalists or standings.best == job.plain:
        cells.insert(0, job.plain)
    return list({cell.id: cell for cell in cells}.values())


def for_confirming(cells: Sequence[Cell], standings: Standings) -> Sizes:
    job = standings.job
    batch = max(cell.workload.batch for cell in cells)
    row_s = sum(map(standings.item_s, cells))
    allowed_s = _SHARE_FOR_CONFIRMING * job.wishes.minutes * 60

    def rows_in(seconds: float) -> float:
        return seconds / row_s / (FEWEST_FOR_MEDIAN + _UNTIMED_PASSES)

    rows = max(
        min(usually_timed(batch), rows_in(allowed_s)),
        min(_MOST_CONFIRMED_ROWS, rows_in(_CHEAP_CONFIRMING_S)),
        _fewest_in(job).confirmed_rows,
        _fewest_in(job).confirmed_batches * batch,
    )
    one_pass = _sizes(cells, standings, rows, 1)
    pass_s = one_pass.time_rows * row_s
    turns = max(min(_CHEAP_CONFIRMING_S // pass_s, _MOST_CONFIRMING_TURNS), FEWEST_FOR_MEDIAN)
    for_a_p95 = math.ceil((FEWEST_FOR_P95 if job.rows else fewest_for(95)) / one_pass.calls)
    if job.wishes.max_p95_ms or for_a_p95 * pass_s <= allowed_s:
        turns = max(turns, for_a_p95)
    # With an even number, each of two cells goes first as often as the other.
    return _sizes(cells, standings, rows, 2 * math.ceil(turns / 2))


def _sizes(cells: Sequence[Cell], standings: Standings, wanted_rows: float, turns: int) -> Sizes:
    """Round the rows to whole batches that the data can fill. Without data, a pass is one call."""
    batch = max(cell.workload.batch for cell in cells)
    batches = max(int(min(wanted_rows, standings.job.rows) // batch), 1)
    timing_s = (turns + _UNTIMED_PASSES) * batches * batch * sum(map(standings.item_s, cells))
    ready_s = sum(ready_s_of(cell, standings) for cell in cells)
    return Sizes(batches * batch, turns * batches, RACE_S + ready_s + timing_s)


def ready_s_of(cell: Cell, standings: Standings) -> float:
    """Return about what it takes to get a worker for a cell that has been built."""
    timing = standings.findings[standings.job.base_of(cell)].timing
    return CELL_S + (timing.ready_s if timing else 0)

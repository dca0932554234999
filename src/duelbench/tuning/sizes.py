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

#: In a short race: a cell's time for one pass, by the goal.
#: Batches of like lengths need more rows to be made from.
_SHORT_PASS_S = {"latency": 0.2, "throughput": 0.6}

#: A confirming race takes rows and turns, up to these numbers, as far as they fit into this time.
_MOST_CONFIRMED_ROWS = 200
_MOST_CONFIRMING_TURNS = 20
_CHEAP_CONFIRMING_S = 20


class Sizes(NamedTuple):
    time_rows: int
    #: The timed calls of a cell at the largest batch.
    calls: int
    #: About what the whole race takes.
    seconds: float


class Effort(NamedTuple):
    """How much a race spends on one kind of task."""

    #: The passes over the timed rows that warm a cell up. Preparing it takes one more.
    warm_up_passes: int
    #: About how many calls a cell's output check takes, where that counts beside its timing.
    checked_calls: int
    turns_of_a_short_race: int
    fewest_rows_of_a_short_race: int
    #: A confirming race may take this share of ``--minutes`` to time the usual number of rows.
    share_for_confirming: float
    #: Where that is too little, it still times so many different rows, and so many batches.
    fewest_confirmed_rows: int
    fewest_confirmed_batches: int


_FOR_ONE_PASS = Effort(
    warm_up_passes=1,
    checked_calls=0,
    turns_of_a_short_race=FEWEST_FOR_MEDIAN,
    fewest_rows_of_a_short_race=4,
    share_for_confirming=0.25,
    fewest_confirmed_rows=20,
    fewest_confirmed_batches=4,
)
#: A generator's call is many passes through the model. It is slow, steady, and much the same for
#: every row, and its time is better spent on judging.
_FOR_GENERATION = Effort(
    warm_up_passes=0,
    checked_calls=4,
    turns_of_a_short_race=4,
    fewest_rows_of_a_short_race=1,
    share_for_confirming=0.15,
    fewest_confirmed_rows=1,
    fewest_confirmed_batches=1,
)


def effort_for(job: Job) -> Effort:
    return _FOR_GENERATION if job.task.generates else _FOR_ONE_PASS


def for_a_short_race(cells: Sequence[Cell], standings: Standings) -> Sizes:
    batch = max(cell.workload.batch for cell in cells)
    row_s = sum(map(standings.item_s, cells))
    affordable = _SHORT_PASS_S[standings.job.wishes.goal] * len(cells) / row_s
    effort = effort_for(standings.job)
    rows = max(min(affordable, usually_timed(batch)), effort.fewest_rows_of_a_short_race)
    return _sizes(cells, standings, rows, effort.turns_of_a_short_race)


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
    effort = effort_for(job)
    allowed_s = effort.share_for_confirming * job.wishes.minutes * 60

    def rows_in(seconds: float) -> float:
        return seconds / row_s / (FEWEST_FOR_MEDIAN + effort.warm_up_passes + 1)

    rows = max(
        min(usually_timed(batch), rows_in(allowed_s)),
        min(_MOST_CONFIRMED_ROWS, rows_in(_CHEAP_CONFIRMING_S)),
        effort.fewest_confirmed_rows,
        effort.fewest_confirmed_batches * batch,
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
    effort = effort_for(standings.job)
    calls = (turns + effort.warm_up_passes + 1) * batches + effort.checked_calls
    timing_s = calls * batch * sum(map(standings.item_s, cells))
    ready_s = sum(ready_s_of(cell, standings) for cell in cells)
    return Sizes(batches * batch, turns * batches, RACE_S + ready_s + timing_s)


def ready_s_of(cell: Cell, standings: Standings) -> float:
    """Return about what it takes to get a worker for a cell that has been built."""
    timing = standings.findings[standings.job.base_of(cell)].timing
    return CELL_S + (timing.ready_s if timing else 0)

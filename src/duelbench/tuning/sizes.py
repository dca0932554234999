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
from duelbench.tuning.guesses import (
    CELL_S,
    INSTANCES_S,
    PROFILE_CALLS,
    PROFILE_S,
    RACE_S,
    REQUESTS_S,
)
from duelbench.tuning.job import Job
from duelbench.tuning.standings import Standings

#: In a short race: a cell's time for one pass, by the goal.
#: Batches of like lengths need more rows to be made from.
_SHORT_PASS_S = {"latency": 0.2, "throughput": 0.6, "capacity": 0.6}

#: A confirming race takes rows and turns, up to these numbers, as far as they fit into this time.
_MOST_CONFIRMED_ROWS = 200
_MOST_CONFIRMING_TURNS = 20
_CHEAP_CONFIRMING_S = 20

#: Finalists are compared under load for this long each, and on no fewer requests than this.
_COMPARING_S = 20
_FEWEST_COMPARED_REQUESTS = 30
#: They leave at least this share of the time to the pick.
_SHARE_FOR_THE_PICK = 0.6
#: If there is time, the pick gets this many times the requests that a p99 needs, and this long.
_AMPLE_REQUESTS = 2
_CONFIRMING_LOAD_S = 60
#: It gets at least this many times as many, since a busier queue than expected needs more.
_LEAST_REQUESTS = 1.1
_MOST_REQUESTS = 50_000
#: The search leaves at most this share of ``--minutes`` to the runs under load.
_SHARE_UNDER_LOAD = 0.5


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
    sizes = _sizes(cells, standings, rows, 2 * math.ceil(turns / 2))
    profiles_s = sum(max(PROFILE_S, PROFILE_CALLS * batch * standings.item_s(one)) for one in cells)
    return sizes._replace(seconds=sizes.seconds + profiles_s)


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
    ready_s = CELL_S + (timing.ready_s if timing else 0)
    return ready_s + INSTANCES_S if cell.setup.instances > 1 else ready_s


# Under load


def _upkeep_s(cells: int) -> float:
    return RACE_S + cells * (CELL_S + REQUESTS_S)


def requests_to_compare(rate_per_s: float, cells: int, seconds: float) -> int:
    """Return how many requests each of so many finalists gets, or 0 if time is too short."""
    each_s = ((1 - _SHARE_FOR_THE_PICK) * seconds - _upkeep_s(cells)) / cells
    wanted = min(max(rate_per_s * _COMPARING_S, _FEWEST_COMPARED_REQUESTS), _MOST_REQUESTS)
    requests = math.floor(min(wanted, rate_per_s * each_s))
    return requests if requests >= _FEWEST_COMPARED_REQUESTS else 0


def requests_to_confirm(rate_per_s: float, needed: int, seconds: float) -> int:
    """Return how many requests the pick gets, or 0 if time is too short for the ``needed`` ones.

    Half of the time is kept for another run if that is possible, since this one may miss.
    """
    affordable = rate_per_s * (seconds - _upkeep_s(1))
    fewest = math.ceil(_LEAST_REQUESTS * needed)
    if affordable < fewest:
        return 0
    ample = max(_AMPLE_REQUESTS * needed, min(rate_per_s * _CONFIRMING_LOAD_S, _MOST_REQUESTS))
    return max(math.floor(min(ample, affordable / 2)), fewest)


def seconds_to_confirm(rate_per_s: float, needed: int) -> float:
    """Return about the least time in which the pick can show a p99 at this rate."""
    return _upkeep_s(1) + _LEAST_REQUESTS * needed / rate_per_s


def seconds_under_load(standings: Standings) -> float:
    """Return the time to leave for the runs under load, which only the goal capacity has.

    None is left as long as no rival is proven, since without one there is no decision at all.
    """
    wishes = standings.job.wishes
    if not (wishes.max_p99_ms and standings.finalists):
        return 0
    most_s = _SHARE_UNDER_LOAD * wishes.minutes * 60
    rate_per_s = standings.capacity_per_s(standings.best) if standings.best else None
    if not rate_per_s:
        return most_s
    finalists = len(standings.finalists)
    comparing_s = _upkeep_s(finalists) + finalists * _COMPARING_S
    two_runs_s = 2 * max(seconds_to_confirm(rate_per_s, fewest_for(99)), _CONFIRMING_LOAD_S)
    return min(comparing_s + two_runs_s, most_s)

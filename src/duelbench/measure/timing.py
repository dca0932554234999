"""Let a group of cells take turns in their workers, and record their samples and peaks."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Iterator

from duelbench.core.cells import Cell, twin_of
from duelbench.core.results import Sample
from duelbench.measure import stopping, turns, worker_files
from duelbench.measure.admission import admit
from duelbench.measure.race_set import RaceSet, Setback
from duelbench.measure.workers.load_watch import LoadWatch
from duelbench.stats.passes import items_per_call

#: Cells whose workers are in memory together.
Group = list[Cell]

#: Start times are kept to the nanosecond, as latencies are. Coarser ones could seem to overlap.
_START_DECIMALS = 9
_UNSTEADY = "Calls were still getting quicker when the warm-up ran out. Raise measure.max_seconds."
_NO_VERDICT = "a cell without a rival has no verdict, so measure.until=precision applied to it"


def time_group(race_set: RaceSet, group: Group) -> None:
    """Admit the cells, let them take turns, and record their samples.

    Raises ``Setback`` if one of them cannot go on. None of the turns is then kept.
    """
    state = race_set.state
    for place, cell in enumerate(group):
        _check_room(race_set, cell, admitted=group[:place])
        with race_set.guarding(cell):
            admit(race_set, cell)
    watch = LoadWatch(race_set.pool)
    timed_cells = [_timed_cell(race_set, cell, group, watch) for cell in group]
    deadline = race_set.pool.limits.deadline
    with deadline.timing():
        watch.start()
        turns.race(timed_cells, race_set.measure, deadline.is_late)
        watch.stop()
        is_contended = watch.saw_other_load()
        for cell in group:
            _finish(race_set, cell)
    for cell, timed in zip(group, timed_cells, strict=True):
        _record(race_set, cell, timed, is_contended)
    if len(group) == 1 and race_set.measure.until == "verdict":
        state.add_note(group[0], _NO_VERDICT)
    state.turns_taken += max(len(timed.turns) for timed in timed_cells)


def _check_room(race_set: RaceSet, cell: Cell, admitted: Group) -> None:
    """Spare a third or later worker a load that plainly will not fit."""
    pool = race_set.pool
    is_loaded = bool(pool[cell].loaded_bytes)
    if is_loaded or len(admitted) < 2:
        return
    if pool.spare_bytes() < min(pool[other].loaded_bytes for other in admitted):
        raise Setback(cell, is_crowded=True)


def _timed_cell(race_set: RaceSet, cell: Cell, group: Group, watch: LoadWatch) -> turns.TimedCell:
    """Return the cell as ``turns`` sees it, which knows neither workers nor clocks."""
    measurement = race_set.state[cell]
    middle_of = statistics.fmean if measurement.timed_rows else statistics.median
    # Calls on batches of different sizes are compared by what each item costs.
    items = items_per_call(measurement, cell.workload.batch) if "batch" in cell.across else 1
    can_renew = _can_renew(race_set, cell)
    return turns.TimedCell(
        take=functools.partial(_take_turn, race_set, cell, pause=len(group) > 1),
        calls_per_pass=race_set.feed_of(cell).calls_per_pass,
        summary=lambda calls_ms: middle_of(calls_ms) / items,
        renew=functools.partial(_renew, race_set, cell, watch),
        renewal_ms=race_set.pool[cell].renewal_s * 1000 if can_renew else math.inf,
        twin=_place_of_twin(race_set, cell, group),
    )


def _place_of_twin(race_set: RaceSet, cell: Cell, group: Group) -> int | None:
    """Return the index of the cell's twin in the group, where a threshold lets twins stop early."""
    if race_set.measure.threshold is None:
        return None
    twin = twin_of(cell, race_set.state.race)
    return group.index(twin) if twin and twin in group else None


def _take_turn(
    race_set: RaceSet, cell: Cell, calls: int, lead_in: int, expected_s: float, *, pause: bool
) -> turns.Turn:
    pool = race_set.pool
    with race_set.guarding(cell):
        reply = pool[cell].turn(calls, lead_in, expected_s, pause, pool.core)
    pool.core = reply["core"]
    return turns.Turn(reply["latency_ms"], reply["first_token_ms"], reply["started_s"])


def _can_renew(race_set: RaceSet, cell: Cell) -> bool:
    """Return whether a fresh worker can be forked, and surely has room to load.

    Loading needs more memory than running, and running out would break up the race.
    """
    worker = race_set.pool[cell]
    assert worker.loaded is not None
    return worker.can_fork and race_set.pool.spare_bytes() > (worker.loaded["peak_bytes"] or 0)


def _renew(race_set: RaceSet, cell: Cell, watch: LoadWatch) -> float:
    """Give the cell a fresh worker. Return the ms that this took, or infinity if it is the last."""
    watch.stop()
    started_s = time.monotonic()
    _finish(race_set, cell)
    race_set.pool[cell].retire()
    with race_set.guarding(cell):
        admit(race_set, cell)
    watch.start()
    if not _can_renew(race_set, cell):
        return math.inf
    return (time.monotonic() - started_s) * 1000


def _finish(race_set: RaceSet, cell: Cell) -> None:
    """Have the cell's worker let go of the shape, and record its peaks, its log and its files."""
    state = race_set.state
    with race_set.guarding(cell):
        shape = race_set.pool[cell].finish()
    if not shape.has_own_peaks:
        raise Setback(cell, is_crowded=False)  # its worker has retired, so the next one is fresh
    state.update(cell, log=shape.log)
    state.keep_largest(
        cell, peak_memory_mb=shape.peak_memory_mb, peak_device_memory_mb=shape.peak_device_memory_mb
    )
    with race_set.guarding(cell):
        state.update(cell, files=worker_files.collect(shape.files, state[cell].files))


def _record(race_set: RaceSet, cell: Cell, timed: turns.TimedCell, is_contended: bool) -> None:
    state = race_set.state
    state.update(
        cell,
        samples=(*state[cell].samples, *_samples_of(race_set, cell, timed)),
        contended=state[cell].contended or is_contended,
    )
    if len(state.race) > 1:
        state.update(cell, **stopping.readings_for(cell, race_set.measure))
    if not timed.is_steady:
        state.add_warning(cell, _UNSTEADY)


def _samples_of(race_set: RaceSet, cell: Cell, timed: turns.TimedCell) -> Iterator[Sample]:
    """Yield a sample for each timed call, with turns and workers numbered through the race."""
    state = race_set.state
    # A baseline that races in several groups has workers behind it.
    of_this_set = (sample for sample in state[cell].samples if sample.process == race_set.process)
    first_worker = max((sample.worker + 1 for sample in of_this_set), default=0)
    for summary, turn in zip(timed.summaries, timed.turns, strict=True):
        calls = itertools.zip_longest(turn.started_s, turn.latency_ms, turn.first_token_ms)
        for started_s, latency_ms, first_token_ms in calls:
            yield Sample(
                process=race_set.process,
                turn=state.turns_taken + summary.turn,
                latency_ms=latency_ms,
                first_token_ms=first_token_ms,
                worker=first_worker + summary.worker,
                started_s=round(started_s - race_set.clock_origin_s, _START_DECIMALS),
            )

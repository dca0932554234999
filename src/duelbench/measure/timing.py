"""Let a group of cells take turns in their workers, and record their samples and peaks."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Iterable, Iterator

from duelbench.core.cells import Cell, twin_of
from duelbench.core.results import Sample
from duelbench.measure import arrivals, profiling, requesting, stopping, turns, worker_files
from duelbench.measure.admission import admit
from duelbench.measure.race_set import RaceSet, Setback
from duelbench.measure.workers.load_watch import LoadWatch
from duelbench.measure.workers.process import Failure
from duelbench.stats.latency import calls_at_once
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
    take_turns = _serve_requests if group[0].workload.rate else _make_calls
    with race_set.pool.limits.deadline.timing():
        samples = take_turns(race_set, group, timed_cells, watch)
        watch.stop()
        is_contended = watch.saw_other_load()
        if race_set.profile:
            by_id = {cell.id: own for cell, own in zip(group, samples, strict=True)}
            profiling.profile_group(race_set, by_id)
        for cell in group:
            _finish(race_set, cell)
    for cell, timed, own_samples in zip(group, timed_cells, samples, strict=True):
        _record(race_set, cell, own_samples, is_contended)
        if not timed.is_steady:
            state.add_warning(cell, _UNSTEADY)
    if len(group) == 1 and race_set.measure.until == "verdict":
        state.add_note(group[0], _NO_VERDICT)
    state.turns_taken += 1 + max(own_samples[-1].turn for own_samples in samples)


def _make_calls(
    race_set: RaceSet, _group: Group, timed_cells: list[turns.TimedCell], watch: LoadWatch
) -> list[list[Sample]]:
    """Start the watch, and return each cell's samples of calls that follow each other."""
    watch.start()
    turns.race(timed_cells, race_set.measure, race_set.pool.limits.deadline.is_late)
    return [
        [
            sample._replace(turn=summary.turn, worker=summary.worker)
            for summary, turn in zip(timed.summaries, timed.turns, strict=True)
            for sample in _calls_in(turn, timed.instances)
        ]
        for timed in timed_cells
    ]


def _serve_requests(
    race_set: RaceSet, group: Group, timed_cells: list[turns.TimedCell], watch: LoadWatch
) -> list[list[Sample]]:
    """Start the watch, and return each cell's samples of requests that arrive at its rate."""
    for timed in timed_cells:
        turns.warm_up(timed, race_set.measure)
    queues = [requesting.queue_for(race_set, cell, pause=len(group) > 1) for cell in group]
    watch.start()
    arrivals.race(queues)
    return [queue.samples for queue in queues]


def _calls_in(turn: turns.Turn, instances: int) -> Iterator[Sample]:
    """Yield a sample for each call of a turn, which has no number yet."""
    calls_of_each = len(turn.latency_ms) // instances
    calls = itertools.zip_longest(turn.started_s, turn.latency_ms, turn.first_token_ms)
    for place, (started_s, latency_ms, first_token_ms) in enumerate(calls):
        instance = place // calls_of_each
        yield Sample(0, 0, latency_ms, first_token_ms, started_s=started_s, instance=instance)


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
    goes_by_wall_time = any(other.setup.instances > 1 for other in race_set.state.race)
    goes_by_means = measurement.timed_rows or goes_by_wall_time
    middle_of = statistics.fmean if goes_by_means else statistics.median
    # Calls on batches of different sizes are compared by what each item costs.
    items = items_per_call(measurement, cell.workload.batch) if "batch" in cell.across else 1
    can_renew = _can_renew(race_set, cell)
    return turns.TimedCell(
        take=functools.partial(_take_turn, race_set, cell, pause=len(group) > 1),
        calls_per_pass=race_set.feed_of(cell).calls_per_pass,
        summary=lambda calls_ms: middle_of(calls_ms) / items,
        instances=cell.setup.instances,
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
        replies = pool.instances_of(cell).turn(calls, lead_in, expected_s, pause, pool.core)
    turn = turns.Turn(
        [call_ms for reply in replies for call_ms in reply["latency_ms"]],
        [token_ms for reply in replies for token_ms in reply["first_token_ms"]],
        [started_s for reply in replies for started_s in reply["started_s"]],
    )
    if len(replies) > 1:
        return turn._replace(at_once=calls_at_once(list(_calls_in(turn, len(replies)))))
    pool.core = replies[0]["core"]
    return turn


def _can_renew(race_set: RaceSet, cell: Cell) -> bool:
    """Return whether a fresh worker can be forked, and surely has room to load.

    Loading needs more memory than running, and running out would break up the race. Renewing
    several instances would take more time than it is worth.
    """
    if cell.setup.instances > 1:
        return False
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
        shape = race_set.pool.instances_of(cell).finish()
        _check_memory_of_all(race_set, cell, shape.peak_memory_mb or 0)
    if not shape.has_own_peaks:
        raise Setback(cell, is_crowded=False)  # its worker has retired, so the next one is fresh
    state.update(cell, log=shape.log)
    state.keep_largest(
        cell, peak_memory_mb=shape.peak_memory_mb, peak_device_memory_mb=shape.peak_device_memory_mb
    )
    with race_set.guarding(cell):
        state.update(cell, files=worker_files.collect(shape.files, state[cell].files))


def _check_memory_of_all(race_set: RaceSet, cell: Cell, peak_mb: float) -> None:
    """Hold several instances together to ``memory_limit``, as each one is held by itself."""
    limit_mb = race_set.pool.limits.memory_bytes / 1e6
    if peak_mb > limit_mb:
        of_all = f"{peak_mb:,.0f} MB for {cell.setup.instances} instances"
        raise Failure("oom", f"{of_all} is past memory_limit, {limit_mb:,.0f} MB")


def _record(race_set: RaceSet, cell: Cell, samples: list[Sample], is_contended: bool) -> None:
    state = race_set.state
    state.update(
        cell,
        samples=(*state[cell].samples, *_numbered_through_the_race(race_set, cell, samples)),
        contended=state[cell].contended or is_contended,
    )
    if len(state.race) > 1:
        state.update(cell, **stopping.readings_for(cell, race_set.measure))
    if cell.workload.rate:
        requesting.conclude(race_set, cell)


def _numbered_through_the_race(
    race_set: RaceSet, cell: Cell, samples: Iterable[Sample]
) -> Iterator[Sample]:
    """Yield a group's samples with the turns, workers and times that they have in the race."""
    state = race_set.state
    # A baseline that races in several groups has workers behind it.
    of_this_set = (sample for sample in state[cell].samples if sample.process == race_set.process)
    first_worker = max((sample.worker + 1 for sample in of_this_set), default=0)
    for sample in samples:
        assert sample.started_s is not None
        yield sample._replace(
            process=race_set.process,
            turn=state.turns_taken + sample.turn,
            worker=first_worker + sample.worker,
            started_s=round(sample.started_s - race_set.clock_origin_s, _START_DECIMALS),
        )

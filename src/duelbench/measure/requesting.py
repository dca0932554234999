"""Put a cell's workers under its ``rate``: give them the requests, and record what came of it."""

import functools
from collections.abc import Sequence
from typing import Any

from duelbench.core.cells import Cell
from duelbench.core.results import Sample
from duelbench.data.drawing import rows_of
from duelbench.measure import arrivals
from duelbench.measure.feeding import batching_of, inputs_of
from duelbench.measure.race_set import RaceSet
from duelbench.stats.queues import saturation_per_s


def queue_for(race_set: RaceSet, cell: Cell, pause: bool) -> arrivals.Queue:
    """Tell the cell's instances of all the requests to come, and return its queue."""
    workload = cell.workload
    assert workload.rate
    count = arrivals.request_count(workload.rate, race_set.measure)
    arrivals_s = arrivals.arrivals_of(workload.rate, count, workload.seed, race_set.process)
    given = _rows_for(race_set, cell, count) if workload.data else None
    with race_set.guarding(cell):
        reply = race_set.pool.instances_of(cell).take_requests(arrivals_s, given)
    race_set.state.update(cell, **reply["readings"])
    serve = functools.partial(_serve, race_set, cell, pause)
    return arrivals.Queue(serve, workload.rate, arrivals_s, cell.setup.instances)


def _rows_for(race_set: RaceSet, cell: Cell, count: int) -> dict[str, Any]:
    """Return the user's rows, and which of them each request brings.

    The slowest answers are those of the rare long rows, so requests are drawn from all rows,
    unless ``time_rows`` names fewer.
    """
    workload = cell.workload
    rows = rows_of(workload)
    timed = rows.timed({workload.batch}, workload.seed, workload.time_rows)
    among = timed if workload.time_rows else None
    requested = rows.requested(count * workload.batch, workload.seed + race_set.process, among)
    return {
        "rows": [inputs_of(row, rows.medium, workload) for row in rows.chosen],
        "batching": batching_of(workload),
        "timed": timed,
        "requested": requested,
    }


def _serve(
    race_set: RaceSet,
    cell: Cell,
    pause: bool,
    requests: range,
    from_s: float,
    free_at_s: Sequence[float],
    most_s: float,
) -> list[Sample]:
    """See ``arrivals.Server``."""
    with race_set.guarding(cell):
        replies = race_set.pool.instances_of(cell).serve(requests, from_s, free_at_s, most_s, pause)
    by_request = {
        answered["request"]: Sample(
            process=0,
            turn=0,
            latency_ms=answered["latency_ms"],
            started_s=answered["started_s"],
            instance=instance,
            wait_ms=answered["wait_ms"],
            late_ms=answered["late_ms"],
        )
        for instance, reply in enumerate(replies)
        for answered in reply["answered"]
    }
    return [by_request[request] for request in requests[: len(by_request)]]


def conclude(race_set: RaceSet, cell: Cell) -> None:
    """Give the cell the status ``overloaded`` if all its samples show that it cannot keep up."""
    state, rate_per_s = race_set.state, cell.workload.rate
    assert rate_per_s
    measurement = state[cell]
    busy_ms = [sample.busy_ms for sample in measurement.samples]
    most_per_s = saturation_per_s(busy_ms, cell.setup.instances)
    if rate_per_s >= most_per_s:
        reason = (
            f"it answers at most {most_per_s:,.4g} requests a second, so its queue keeps growing"
        )
        if measurement.contended:
            reason += "; other programs used the CPU meanwhile"
        state.update(cell, status="overloaded", reason=reason)
    elif measurement.offset_allowance:
        # A process that is a little slower also has a longer queue, which multiplies the offset.
        idle_share = 1 - rate_per_s / most_per_s
        state.update(cell, offset_allowance=measurement.offset_allowance / idle_share)

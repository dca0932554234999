"""Find each finalist's capacity, and confirm that of the pick under real load.

There are three steps. The times of the confirming race are replayed through a simulated queue.
The best few then take turns under real load, since a model that idles between requests is often
slower, and those times are replayed. Last, the pick alone runs at the rate that it is to be
promised, for long enough to have a p99.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from duelbench.core.capacity import Capacity, Load
from duelbench.core.cells import Cell
from duelbench.core.parsers import LOWEST_RATE_PER_S
from duelbench.report.content.decision import capacity as words
from duelbench.stats.capacity import CapacityModel
from duelbench.stats.latency import fewest_for
from duelbench.stats.responses import requests_for_p99
from duelbench.tuning import guesses, sizes
from duelbench.tuning.figures import Stage
from duelbench.tuning.search import Search

#: A finalist comes under real load unless the best one's capacity is more than this many times its.
_CLOSE_ENOUGH = 1.5
#: A rate that has held is raised and tried again if the replay allows this many times as much.
_WORTH_ANOTHER_RUN = 1.1
_MOST_RUNS_OF_THE_PICK = 3
_SHARE_WITHOUT_STALLS = 0.995


def with_capacities(search: Search, stage: Stage) -> Stage:
    """Return the confirming race with a capacity for each cell that it timed."""
    findings = search.findings
    unknown = [cell for cell in stage.timed if not findings[cell].capacity]
    for cell in unknown:
        preprocess_ms = stage.results[cell.id].preprocess_ms or 0
        busy_ms = [call.latency_ms + preprocess_ms for call in stage.samples[cell.id]]
        findings.update(
            cell, capacity=_capacity_from(_without_stalls(_shuffled(busy_ms)), cell, search)
        )
    if unknown:
        _compare_under_load(search, unknown)
        search.save()
    return replace(stage, capacities={cell.id: _of(cell, search) for cell in stage.timed})


def _shuffled(busy_ms: Sequence[float]) -> list[float]:
    """Return the times in a seeded order. Passes repeat their rows' order, and requests do not."""
    return list(np.random.default_rng(0).permutation(busy_ms).tolist())


def _without_stalls(busy_ms: Sequence[float]) -> list[float]:
    """Cut the very longest times down to the next, for a run that is too short for a p99.

    Such a run cannot tell how rare a stall is, and a replay would repeat it far too often. The run
    that confirms a rate keeps all its times.
    """
    longest_ms = np.quantile(busy_ms, _SHARE_WITHOUT_STALLS, method="lower")
    return list(np.minimum(busy_ms, longest_ms).tolist())


def _of(cell: Cell, search: Search) -> Capacity:
    capacity = search.findings[cell].capacity
    assert capacity
    return capacity


def _capacity_from(busy_ms: Sequence[float], cell: Cell, search: Search) -> Capacity:
    max_p99_ms, instances = search.job.wishes.max_p99_ms, cell.setup.instances
    assert max_p99_ms
    model = CapacityModel(busy_ms, instances)
    middle, low, high = model.bracket_per_s(max_p99_ms)
    return Capacity(
        max_p99_ms=max_p99_ms,
        low_per_s=low or 0,
        middle_per_s=middle,
        high_per_s=high or 0,
        compared_per_s=middle,
        alone_p99_ms=float(np.percentile(busy_ms, 99)),
        requests_for_p99=requests_for_p99(busy_ms, low or 0, instances),
        curve=tuple(model.curve()),
    )


def _compare_under_load(search: Search, cells: Sequence[Cell]) -> None:
    """Let the best of these take turns at one rate, if there is time."""
    best = max((_of(cell, search) for cell in cells), key=lambda one: one.middle_per_s)
    rate_per_s = best.hoped_per_s
    close = [
        cell
        for cell in cells
        if _of(cell, search).middle_per_s * _CLOSE_ENOUGH >= best.middle_per_s
    ]
    requests = sizes.requests_to_compare(rate_per_s, len(close), _seconds_left(search))
    if rate_per_s >= LOWEST_RATE_PER_S and requests:
        _run(search, close, rate_per_s, requests)


def _seconds_left(search: Search) -> float:
    return search.clock.left_s - guesses.HANDOVER_S


def confirm(search: Search, cell: Cell) -> bool:
    """Run the pick at the rate to promise until that is settled. Return whether it ran at all."""
    has_run = False
    while search.runs_under_load[cell.id] < _MOST_RUNS_OF_THE_PICK:
        capacity = _of(cell, search)
        rate_per_s, held = capacity.hoped_per_s, capacity.confirming_load
        if held and rate_per_s <= _WORTH_ANOTHER_RUN * held.rate_per_s:
            break
        requests = sizes.requests_to_confirm(
            rate_per_s, capacity.requests_for_p99, _seconds_left(search)
        )
        if rate_per_s < LOWEST_RATE_PER_S or not requests:
            break
        search.runs_under_load[cell.id] += 1
        _run(search, [cell], rate_per_s, requests)
        search.findings.update(
            cell, capacity=replace(_of(cell, search), compared_per_s=capacity.compared_per_s)
        )
        search.save()
        has_run = True
        if search.findings[cell].refusal:
            break
    return has_run


def seconds_to_confirm(capacity: Capacity | None) -> float:
    """Return about what it would take to confirm a capacity, or 0 if there is nothing to do."""
    if not capacity or capacity.confirming_load:
        return 0
    rate_per_s = max(capacity.hoped_per_s, LOWEST_RATE_PER_S)
    return sizes.seconds_to_confirm(rate_per_s, capacity.requests_for_p99) + 2 * guesses.HANDOVER_S


def _run(search: Search, cells: Sequence[Cell], rate_per_s: float, requests: int) -> None:
    """Put the cells under real load, and reckon their capacities anew from those times."""
    names = "; ".join(map(search.name_of, cells))
    search.bench.say(f"Sending {requests:,} requests, at {rate_per_s:g} a second, to {names}")
    with search.clock.doing("serving requests"):
        stage = search.bench.load(cells, rate_per_s, requests)
    for cell in cells:
        result, samples = stage.results[cell.id], stage.samples[cell.id]
        if not result.capacity_per_s:
            search.findings.update(cell, refusal=f"it failed under load ({result.reason})")
            continue
        timing = result.timing
        load = Load(
            rate_per_s=rate_per_s,
            requests=len(samples),
            is_overloaded=timing is None,
            p99_ms=timing.response_p99_ms if timing else None,
            p99_low_ms=timing.response_p99_low_ms if timing else None,
            p99_high_ms=timing.response_p99_high_ms if timing else None,
            was_disturbed=bool(result.contended),
            run_id=result.run_id,
        )
        busy_ms = [sample.busy_ms for sample in samples]
        if len(samples) < fewest_for(99):
            busy_ms = _without_stalls(busy_ms)
        capacity = _capacity_from(busy_ms, cell, search)
        loads = (*_of(cell, search).loads, load)
        search.findings.update(cell, capacity=replace(capacity, loads=loads))
        search.bench.say(f"  {search.name_of(cell)}: {words.outcome_of(load)}")

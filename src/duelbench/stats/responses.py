"""What the samples of a cell under a ``rate`` say about the time from a request to its answer."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from duelbench.core.cells import Cell
from duelbench.core.results import Estimate, Sample, Timing
from duelbench.stats import latency
from duelbench.stats.intervals import TAIL
from duelbench.stats.queues import Replay, utilisation_of

#: A median needs this many requests, as a p99 needs ten beyond it.
_FEWEST_FOR_P50 = 20
#: How many times a queue must have had the chance to forget its state, for each percentile.
_SETTLINGS_FOR_P50 = 10
_SETTLINGS_FOR_P99 = 40
_ROUND_COUNT = 100
_REPEATS = 200
#: A longer run is replayed at this length, which only widens its interval.
_LONGEST_REPLAY = 20_000


def timing_of(samples: Sequence[Sample], cell: Cell) -> Timing:
    """Return the figures of a cell that kept up with its rate. Its latencies leave waiting out."""
    rate_per_s, instances = cell.workload.rate, cell.setup.instances
    assert rate_per_s
    busy_ms = [sample.busy_ms for sample in samples]
    responses_ms = [sample.response_ms for sample in samples]
    needed = requests_for_p99(busy_ms, rate_per_s, instances)
    timing = replace(
        latency.timing_of(samples, cell.workload),
        tokens_per_s=None,
        items_per_s=cell.workload.batch * len(samples) / _wall_s(samples),
        utilisation=utilisation_of(busy_ms, rate_per_s, instances),
        lateness_p99_ms=float(np.percentile([sample.late_ms or 0 for sample in samples], 99)),
        requests_for_p99=needed,
    )
    for_p50 = _SETTLINGS_FOR_P50 * _requests_to_settle(busy_ms, rate_per_s, instances)
    if len(samples) >= max(for_p50, _FEWEST_FOR_P50):
        timing = replace(timing, response_p50_ms=statistics.median(responses_ms))
    if len(samples) < needed:
        return timing
    p99 = p99_of(responses_ms, busy_ms, rate_per_s, instances)
    return replace(
        timing,
        response_p99_ms=p99.value,
        response_p99_low_ms=p99.low,
        response_p99_high_ms=p99.high,
    )


def requests_for_p99(busy_ms: Sequence[float], rate_per_s: float, instances: int) -> int:
    """Return how many requests a p99 needs, as a round number.

    A busy queue has long bursts, and needs more. So do several instances: they get through a
    thousand requests sooner, and so see less of how the machine's speed varies.
    """
    for_bursts = _SETTLINGS_FOR_P99 * _requests_to_settle(busy_ms, rate_per_s, instances)
    for_the_tail = latency.fewest_for(99) * math.sqrt(instances)
    return math.ceil(max(for_bursts, for_the_tail) / _ROUND_COUNT) * _ROUND_COUNT


def _requests_to_settle(busy_ms: Sequence[float], rate_per_s: float, instances: int) -> float:
    """Return about how many requests it takes until a queue has forgotten how long it was.

    This is the relaxation time of a queue in heavy traffic, counted in requests.
    """
    utilisation = utilisation_of(busy_ms, rate_per_s, instances)
    assert utilisation < 1, "an overloaded queue never settles"
    variability = 1 + float(np.var(busy_ms) / np.mean(busy_ms) ** 2)
    return variability * utilisation / (1 - utilisation) ** 2


def p99_of(
    responses_ms: Sequence[float], busy_ms: Sequence[float], rate_per_s: float, instances: int
) -> Estimate:
    """Return the measured p99, with an interval for that of a run without end.

    Late answers come in bursts, and a run that met no long burst shows no sign of one. So the
    spread comes from replaying its times under other arrivals. Its upper end goes by the most
    extreme of those repeats, since a run also tends to miss the machine's rare slow spells.
    """
    measured_ms = float(np.percentile(responses_ms, 99))
    requests = min(len(busy_ms), _LONGEST_REPLAY)
    replay = Replay(busy_ms, instances, requests=requests, repeats=_REPEATS)
    repeats_ms = replay.p99s_ms(rate_per_s)
    least_ms, low_ms, high_ms, most_ms = np.quantile(repeats_ms, [0, TAIL, 1 - TAIL, 1])
    # The true p99 may be to the measured one as the repeats' mean is to any usual repeat.
    mirror = measured_ms * repeats_ms.mean()
    return Estimate(
        measured_ms,
        float(min(measured_ms, low_ms, mirror / high_ms)),
        float(max(measured_ms, most_ms, mirror / least_ms)),
    )


def turn_means(samples: Sequence[Sample]) -> list[Sample]:
    """Return a sample for each turn, whose latency is the mean response in it."""
    return [
        requests[0]._replace(latency_ms=statistics.fmean(one.response_ms for one in requests))
        for requests in latency.by_turn(samples).values()
    ]


def _wall_s(samples: Sequence[Sample]) -> float:
    """Return the time of all turns, each from its first request's start to its last answer."""
    return sum(
        max(one.ended_s or 0 for one in requests) - min(one.started_s or 0 for one in requests)
        for requests in latency.by_turn(samples).values()
    )

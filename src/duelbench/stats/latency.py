"""What one cell's samples say about it, where every call does the same work."""

import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from duelbench.core.cells import grouped
from duelbench.core.keys import Workload
from duelbench.core.results import Sample, Timing

PERCENTILES = (90, 95, 99)
#: So many samples must lie beyond a percentile, or it would be little more than the maximum.
_BEYOND_A_PERCENTILE = 10


def fewest_for(percent: int) -> int:
    """Return how many samples a percentile needs."""
    return 100 * _BEYOND_A_PERCENTILE // (100 - percent)


def timing_of(samples: Sequence[Sample], workload: Workload) -> Timing:
    """Return the latencies and the rates of calls on made-up inputs.

    ``items_per_s`` is all items over the time during which a call was running. ``tokens_per_s``
    is the same as if every call had taken the median time.
    """
    latencies_ms = np.array([sample.latency_ms for sample in samples])
    mean_ms = float(latencies_ms.mean())
    median_ms = float(np.median(latencies_ms))
    at_once = calls_at_once(samples)
    length = None if workload.module else workload.seq_len  # a module's inputs may be anything
    tokens_per_row = workload.new_tokens or length or 0
    tokens = workload.batch * tokens_per_row
    has_items = workload.task_kind.predicts or not length
    return Timing(
        samples=len(samples),
        latency_mean_ms=mean_ms,
        latency_median_ms=median_ms,
        latency_std_ms=float(latencies_ms.std(ddof=1)) if len(samples) > 1 else None,
        tokens_per_s=tokens / median_ms * 1000 * at_once if tokens else None,
        items_per_s=workload.batch * 1000 / mean_ms * at_once if has_items else None,
        **percentiles_of(samples, {percent: fewest_for(percent) for percent in PERCENTILES}),
        **token_times(samples, workload.new_tokens or 0),
    )


def calls_at_once(samples: Sequence[Sample]) -> float:
    """Return how many calls ran at once, on average over the time during which any did.

    A rate over the calls' summed latencies, times this, is the rate over that wall time. It is
    exactly 1 for calls that follow each other. A sample without a start time overlaps no other.
    """
    spans = sorted(
        (sample.started_s, sample.started_s + sample.latency_ms / 1000)
        for sample in samples
        if sample.started_s is not None
    )
    overlap_s = 0.0
    busy_until_s = -math.inf
    for started_s, ended_s in spans:
        overlap_s += max(min(ended_s, busy_until_s) - started_s, 0)
        busy_until_s = max(busy_until_s, ended_s)
    if not overlap_s:
        return 1.0
    summed_s = sum(sample.latency_ms for sample in samples) / 1000
    return summed_s / (summed_s - overlap_s)


def percentiles_of(samples: Sequence[Sample], fewest: Mapping[int, int]) -> dict[str, float]:
    """Return each percentile that has its ``fewest`` samples, by its name in ``Timing``."""
    latencies_ms = [sample.latency_ms for sample in samples]
    return {
        f"latency_p{percent}_ms": float(np.percentile(latencies_ms, percent))
        for percent, count in fewest.items()
        if len(samples) >= count
    }


def token_times(samples: Sequence[Sample], new_tokens: int) -> dict[str, float]:
    """Return the times of the first and of each later token, by their names in ``Timing``."""
    firsts_ms = []
    rests_ms = []
    for sample in samples:
        if sample.first_token_ms is not None:
            firsts_ms.append(sample.first_token_ms)
            rests_ms.append(sample.latency_ms - sample.first_token_ms)
    if not firsts_ms:
        return {}
    times = {"first_token_ms": statistics.median(firsts_ms)}
    rest_ms = statistics.median(rests_ms)
    if new_tokens > 1 and rest_ms > 0:
        times["next_token_ms"] = rest_ms / (new_tokens - 1)
    return times


def by_turn(samples: Sequence[Sample]) -> dict[tuple[int, int], list[Sample]]:
    """Return the calls of each turn, by its set of processes and its number."""
    return grouped(samples, lambda sample: (sample.process, sample.turn))


def process_medians(samples: Sequence[Sample]) -> list[float]:
    """Return the median latency in each set of processes."""
    sets = grouped(samples, lambda sample: sample.process).values()
    return [statistics.median(sample.latency_ms for sample in calls) for calls in sets]

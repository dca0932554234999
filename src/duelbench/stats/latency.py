"""What one cell's samples say about it."""

import statistics
from collections.abc import Sequence

import numpy as np

from duelbench.core.cells import grouped
from duelbench.core.keys import Workload
from duelbench.core.results import Sample, Timing

_BEYOND_A_PERCENTILE = 10  # samples, or it would be little more than the maximum


def fewest_for(percent: int) -> int:
    """How many samples a percentile needs."""
    return 100 * _BEYOND_A_PERCENTILE // (100 - percent)


def timing_of(samples: Sequence[Sample], workload: Workload) -> Timing:
    latencies = np.array([sample.latency_ms for sample in samples])
    mean_ms, median_ms = float(latencies.mean()), float(np.median(latencies))
    percentiles = {
        f"latency_p{percent}_ms": float(np.percentile(latencies, percent))
        for percent in (90, 95, 99)
        if len(latencies) >= fewest_for(percent)
    }
    length = None if workload.module else workload.seq_len  # its inputs may be anything
    tokens = workload.batch * (workload.new_tokens or length or 0)
    has_items = workload.task == "predict" or not length
    return Timing(
        samples=len(latencies),
        latency_mean_ms=mean_ms,
        latency_median_ms=median_ms,
        latency_std_ms=float(latencies.std(ddof=1)) if len(latencies) > 1 else None,
        tokens_per_s=tokens / median_ms * 1000 or None,
        items_per_s=workload.batch * 1000 / mean_ms if has_items else None,
        **percentiles,
        **token_times(samples, workload.new_tokens or 0),
    )


def token_times(samples: Sequence[Sample], new_tokens: int) -> dict[str, float]:
    timed = [(s.first_token_ms, s.latency_ms) for s in samples if s.first_token_ms is not None]
    if not timed:
        return {}
    metrics = {"first_token_ms": statistics.median(first for first, _ in timed)}
    rest_ms = statistics.median(whole - first for first, whole in timed)
    if new_tokens > 1 and rest_ms > 0:
        metrics["next_token_ms"] = rest_ms / (new_tokens - 1)
    return metrics


def process_medians(samples: Sequence[Sample]) -> list[float]:
    processes = grouped(samples, lambda sample: sample.process).values()
    return [statistics.median(sample.latency_ms for sample in calls) for calls in processes]

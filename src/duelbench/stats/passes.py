"""Samples on the user's data, where calls differ in their work and only whole passes are alike."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from duelbench.core.cells import grouped
from duelbench.core.keys import Workload
from duelbench.core.results import Readings, Sample, Timing
from duelbench.stats import latency

#: Every pass holds the same batches, so fewer calls than elsewhere show which of them are slow.
FEWEST_FOR_P95 = 100


def calls_per_pass(readings: Readings, batch: int) -> int:
    return math.ceil((readings.timed_rows or batch) / batch)


def items_per_call(readings: Readings, batch: int) -> float:
    return (readings.timed_rows or batch) / calls_per_pass(readings, batch)


def evened(samples: Sequence[Sample], readings: Readings) -> Sequence[Sample]:
    """With data, each turn's mean call. A turn is whole passes, so all are the same work."""
    if not readings.timed_rows:
        return samples
    turns = grouped(samples, lambda sample: (sample.process, sample.turn)).values()
    return [
        calls[0]._replace(latency_ms=statistics.fmean(s.latency_ms for s in calls))
        for calls in turns
    ]


def timing_of(samples: Sequence[Sample], readings: Readings, workload: Workload) -> Timing:
    """Rates are totals over total time. The spread is that of one batch from pass to pass."""
    assert readings.timed_rows
    calls, tokens = calls_per_pass(readings, workload.batch), readings.timed_tokens
    if tokens and workload.new_tokens:  # as without data, generation counts those that it adds
        tokens = readings.timed_rows * workload.new_tokens
    passes = np.reshape([sample.latency_ms for sample in samples], (-1, calls))
    pass_s = float(passes.sum(axis=1).mean()) / 1000
    fewest = {90: latency.fewest_for(90), 95: FEWEST_FOR_P95, 99: latency.fewest_for(99)}
    percentiles = {
        f"latency_p{percent}_ms": float(np.percentile(passes, percent))
        for percent, count in fewest.items()
        if passes.size >= count
    }
    return Timing(
        samples=passes.size,
        latency_mean_ms=float(passes.mean()),
        latency_median_ms=float(np.median(passes)),
        latency_std_ms=math.sqrt(passes.var(axis=0, ddof=1).mean()) if len(passes) > 1 else None,
        tokens_per_s=tokens and tokens / pass_s,
        items_per_s=readings.timed_rows / pass_s,
        **percentiles,
        **latency.token_times(samples, workload.new_tokens or 0),
    )

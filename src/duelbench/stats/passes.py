"""Samples on the user's data, where calls differ in their work and only whole passes are alike."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from duelbench.core.keys import Workload
from duelbench.core.results import Readings, Sample, Timing
from duelbench.stats import latency

#: Every pass holds the same batches, so fewer calls than elsewhere show which of them are slow.
FEWEST_FOR_P95 = 100


def calls_per_pass(readings: Readings, batch: int) -> int:
    """Return how many calls cover the timed rows once. Without data, that is one."""
    return math.ceil((readings.timed_rows or batch) / batch)


def items_per_call(readings: Readings, batch: int) -> float:
    """Return the mean number of rows in a call, since the last batch of a pass may be short."""
    return (readings.timed_rows or batch) / calls_per_pass(readings, batch)


def evened(samples: Sequence[Sample], readings: Readings) -> Sequence[Sample]:
    """Return samples that are all the same work: with data, the mean call of each turn.

    A turn is whole passes, so that mean covers every batch alike.
    """
    if not readings.timed_rows:
        return samples
    turns = latency.by_turn(samples).values()
    return [
        calls[0]._replace(latency_ms=statistics.fmean(call.latency_ms for call in calls))
        for calls in turns
    ]


def usual_times_ms(samples: Sequence[Sample], readings: Readings, batch: int) -> list[float]:
    """Return each batch's median time over all passes, which no single stall moves."""
    calls = calls_per_pass(readings, batch)
    latencies_ms = np.reshape([sample.latency_ms for sample in samples], (-1, calls))
    return list(np.median(latencies_ms, axis=0).tolist())


def over_wall_time(samples: Sequence[Sample]) -> list[Sample]:
    """Return a sample for each turn, whose latency is the turn's wall time for each of its calls.

    Where calls run at once, that is less than any of them took.
    """
    turns = latency.by_turn(samples).values()
    return [calls[0]._replace(latency_ms=_wall_ms_per_call(calls)) for calls in turns]


def _wall_ms_per_call(calls: Sequence[Sample]) -> float:
    return statistics.fmean(call.latency_ms for call in calls) / latency.calls_at_once(calls)


def timing_of(samples: Sequence[Sample], readings: Readings, workload: Workload) -> Timing:
    """Return the latencies and the rates of whole passes, whose calls are in the batches' order.

    A rate is a total over the time during which a call was running. The spread is that of one
    batch from pass to pass.
    """
    assert readings.timed_rows
    calls = calls_per_pass(readings, workload.batch)
    # It has a row for each pass, and a column for each batch.
    latencies_ms = np.reshape([sample.latency_ms for sample in samples], (-1, calls))
    wall_s_per_pass = float(latencies_ms.sum(axis=1).mean()) / 1000 / latency.calls_at_once(samples)
    std_ms = None
    if len(latencies_ms) > 1:
        std_ms = math.sqrt(latencies_ms.var(axis=0, ddof=1).mean())
    tokens = readings.timed_tokens
    if tokens and workload.new_tokens:  # as without data, generation counts those that it adds
        tokens = readings.timed_rows * workload.new_tokens
    fewest = {percent: latency.fewest_for(percent) for percent in latency.PERCENTILES}
    return Timing(
        samples=len(samples),
        latency_mean_ms=float(latencies_ms.mean()),
        latency_median_ms=float(np.median(latencies_ms)),
        latency_std_ms=std_ms,
        tokens_per_s=None if tokens is None else tokens / wall_s_per_pass,
        items_per_s=readings.timed_rows / wall_s_per_pass,
        **latency.percentiles_of(samples, fewest | {95: FEWEST_FOR_P95}),
        **latency.token_times(samples, workload.new_tokens or 0),
    )

"""The 95% interval of a 95th percentile."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from duelbench.core.results import Estimate, Sample
from duelbench.stats.intervals import TAIL
from duelbench.stats.latency import by_turn
from duelbench.stats.shares import resampled

_QUANTILE = 0.95


def p95_of(samples: Sequence[Sample], allowance: float = 0) -> Estimate:
    """Return the p95 of the calls' latency, with the wider of two intervals.

    Order statistics hold for independent calls. Slow calls come in bursts, so whole turns are
    resampled too. The ``allowance`` for a process's offset comes on top. With under 72 calls, even
    the slowest is no upper end, so there is no interval.
    """
    turns = by_turn(samples).values()
    turns_ms = [[call.latency_ms for call in calls] for calls in turns]

    def p95_of_turns(indices: NDArray[np.int64]) -> float:
        return float(np.quantile(np.concatenate([turns_ms[i] for i in indices]), _QUANTILE))

    by_turns = resampled(p95_of_turns, len(turns_ms))
    by_calls = _ends_by_order_statistics(np.sort(np.concatenate(turns_ms)))
    if by_calls is None:
        return Estimate(by_turns.value)
    ends = [end for end in (*by_turns, *by_calls) if end is not None]
    return Estimate(by_turns.value, min(ends) / (1 + allowance), max(ends) * (1 + allowance))


def _ends_by_order_statistics(sorted_ms: NDArray[np.float64]) -> tuple[float, float] | None:
    count = len(sorted_ms)
    # For each rank, the chance that at most so many calls lie below the true p95.
    chances = special.bdtr(np.arange(count), count, _QUANTILE)
    low_rank = int(np.sum(chances <= TAIL)) - 1
    high_rank = int(np.sum(chances < 1 - TAIL))
    if high_rank >= count:
        return None
    return float(sorted_ms[low_rank]), float(sorted_ms[high_rank])

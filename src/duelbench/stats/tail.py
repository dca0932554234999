"""The 95% interval of a 95th percentile."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from duelbench.core.cells import grouped
from duelbench.core.results import Estimate, Sample
from duelbench.stats.intervals import TAIL
from duelbench.stats.shares import resampled

_SHARE = 0.95


def p95_of(samples: Sequence[Sample], allowance: float = 0) -> Estimate:
    """The wider of two intervals, and on top the ``allowance`` for a process's offset.

    Order statistics hold for independent calls. Slow calls come in bursts, so whole turns are
    resampled too. With under 72 calls, even the slowest is no upper end.
    """
    turns = [[s.latency_ms for s in calls] for calls in grouped(samples, lambda s: s[:2]).values()]
    calls = np.sort(np.concatenate(turns))
    by_turns = resampled(
        lambda drawn: float(np.quantile(np.concatenate([turns[n] for n in drawn]), _SHARE)),
        len(turns),
    )
    below = special.bdtr(np.arange(len(calls)), len(calls), _SHARE)
    first, last = int(np.sum(below <= TAIL)) - 1, int(np.sum(below < 1 - TAIL))
    if last >= len(calls):
        return Estimate(by_turns.value)
    ends = [float(end) for end in (*by_turns, calls[first], calls[last]) if end is not None]
    return Estimate(by_turns.value, min(ends) / (1 + allowance), max(ends) * (1 + allowance))

"""Intervals for figures over rows of data, where a row is the independent unit.

``tail`` is the risk at each end, which by default gives an interval of 95%.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

from duelbench.core.results import Estimate
from duelbench.stats.intervals import TAIL, ratio_from_log

_RESAMPLES = 1000

#: Computes a figure from some rows, given their indices.
FigureOfRows = Callable[[NDArray[np.int64]], float]


def exact_share(hits: int, rows: int, tail: float = TAIL) -> Estimate:
    """Return the share of hits, with Clopper and Pearson's interval.

    That interval holds however near the share is to 0 or 1.
    """
    return Estimate(hits / rows, *_exact_ends(hits, rows, tail))


def _exact_ends(hits: int, rows: int, tail: float) -> tuple[float, float]:
    low = special.betaincinv(hits, rows - hits + 1, tail) if hits else 0.0
    high = special.betaincinv(hits + 1, rows - hits, 1 - tail) if hits < rows else 1.0
    return float(low), float(high)


def paired_change(gained: int, lost: int, rows: int) -> Estimate:
    """Return the change in a share, given how many of the same rows were gained and lost.

    It rests on two exact intervals of 97.5% each, so that both hold at least 95% of the time.
    """
    least_gain, most_gain = _exact_ends(gained, rows, TAIL / 2)
    least_loss, most_loss = _exact_ends(lost, rows, TAIL / 2)
    return Estimate((gained - lost) / rows, least_gain - most_loss, most_gain - least_loss)


def resampled(figure: FigureOfRows, rows: int, tail: float = TAIL) -> Estimate:
    """Return a figure of all rows, with the bootstrap's interval.

    The resamples are too few for a small tail, so the 95% interval is stretched to it, as that of
    a normal distribution would be.
    """
    value = figure(np.arange(rows))
    if rows < 2:
        return Estimate(value)
    generator = np.random.default_rng(0)
    draws = [figure(generator.integers(0, rows, rows)) for _ in range(_RESAMPLES)]
    ends = np.percentile(draws, [2.5, 97.5])
    low, high = ends + (ends - value) * (special.ndtri(tail) / special.ndtri(TAIL) - 1)
    return Estimate(value, min(float(low), value), max(float(high), value))


def resampled_likeness(figure: FigureOfRows, rows: int, tail: float = TAIL) -> Estimate:
    """Resample a figure that is 1 at best, and allow for bad rows too rare to be seen.

    Resampling cannot bring those up. So the lower end counts as 0 the largest share of rows that
    so many could all have missed.
    """
    value, low, high = resampled(figure, rows, tail)
    if low and high:
        least_share_like_these, _ = _exact_ends(rows, rows, tail)
        low = min(low, value * least_share_like_these)
        high = min(high, max(value, 1))
    return Estimate(value, low, high)


def pooled_share(
    hits: NDArray[np.float64], counts: NDArray[np.float64], tail: float = TAIL
) -> Estimate:
    """Return all hits over all counts, where each row has several that are not independent.

    Resampling cannot bring up a miss that it never saw, so the interval is at least as wide as
    the exact one for as many rows.
    """
    matters = (counts > 0) | (hits < 0)  # words where there should be none count against it
    hits = hits[matters]
    counts = counts[matters]
    rows = len(counts)

    def share_in(indices: NDArray[np.int64]) -> float:
        return float(hits[indices].sum() / (counts[indices].sum() or 1))

    bootstrap = resampled(share_in, rows, tail)
    value = max(bootstrap.value, 0.0)
    exact = exact_share(round(value * rows), rows, tail)
    ends = [end for end in (*bootstrap, *exact) if end is not None]
    return Estimate(value, max(min(ends), 0.0), min(max(ends), 1.0))


def pooled_mean(
    sums: NDArray[np.float64], counts: NDArray[np.float64], tail: float = TAIL
) -> Estimate:
    """Return all sums over all counts, for a figure that is 0 at best and has no worst.

    The rows of such a figure are skewed, so the interval is Student's on its logarithm. Few rows
    tend to lack the rare bad ones. So the upper end is that with one more row, which lies twice as
    far above the figure as any that was seen.
    """
    value = max(float(sums.sum() / counts.sum()), 0)
    if len(sums) < 2:
        return Estimate(value)
    if not value:
        return Estimate(0, 0, 0)
    unseen_sum = value * counts.mean() + 2 * max((sums - value * counts).max(), 0)
    low = _ratio_of_sums(sums, counts, tail).low
    high = _ratio_of_sums(np.append(sums, unseen_sum), np.append(counts, counts.mean()), tail).high
    return Estimate(value, low, high)


def _ratio_of_sums(sums: NDArray[np.float64], counts: NDArray[np.float64], tail: float) -> Estimate:
    ratio = float(sums.sum() / counts.sum())
    relative_residuals = (sums - ratio * counts) / sums.mean()
    variance = float(relative_residuals.var(ddof=1)) / len(sums)
    return ratio_from_log(math.log(ratio), variance, len(sums) - 1, tail)

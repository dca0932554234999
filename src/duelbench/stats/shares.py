"""95% intervals for figures over rows of data, where a row is the independent unit."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

from duelbench.core.results import Estimate

_RESAMPLES = 1000


def exact_share(hits: int, rows: int, tail: float = 0.025) -> Estimate:
    """Clopper and Pearson's, which holds however near the share is to 0 or 1."""
    low = special.betaincinv(hits, rows - hits + 1, tail) if hits else 0.0
    high = special.betaincinv(hits + 1, rows - hits, 1 - tail) if hits < rows else 1.0
    return Estimate(hits / rows, float(low), float(high))


def paired_change(gained: int, lost: int, rows: int) -> Estimate:
    """From two exact intervals of 97.5% each, so that both hold at least 95% of the time."""
    (_, least_up, most_up), (_, least_down, most_down) = (
        exact_share(count, rows, 0.0125) for count in (gained, lost)
    )
    assert least_up is not None and most_up and least_down is not None and most_down
    return Estimate((gained - lost) / rows, least_up - most_down, most_up - least_down)


def resampled(figure: Callable[[NDArray[np.int64]], float], rows: int) -> Estimate:
    """The bootstrap. ``figure`` gets the places of the rows to use."""
    value = figure(np.arange(rows))
    if rows < 2:
        return Estimate(value)
    generator = np.random.default_rng(0)
    draws = [figure(generator.integers(0, rows, rows)) for _ in range(_RESAMPLES)]
    low, high = np.percentile(draws, [2.5, 97.5])
    return Estimate(value, min(float(low), value), max(float(high), value))


def resampled_likeness(figure: Callable[[NDArray[np.int64]], float], rows: int) -> Estimate:
    """The bootstrap of a figure that is 1 at best, allowing for bad rows too rare to be seen.

    Resampling cannot bring those up. So the lower end counts as 0 the largest share of rows that
    so many could all have missed.
    """
    value, low, high = resampled(figure, rows)
    seen = exact_share(rows, rows).low or 0
    return Estimate(value, low and min(low, value * seen), high)


def pooled_share(hits: NDArray[np.float64], counts: NDArray[np.float64]) -> Estimate:
    """All hits over all counts, where each row has several that are not independent.

    Resampling cannot bring up a miss that it never saw, so the interval is at least as wide as
    the exact one for as many rows.
    """
    matters = (counts > 0) | (hits < 0)  # words where there should be none count against it
    hits, counts = hits[matters], counts[matters]
    found = resampled(lambda rows: float(hits[rows].sum() / (counts[rows].sum() or 1)), len(counts))
    value = max(found.value, 0.0)
    exact = exact_share(round(value * len(counts)), len(counts))
    ends = [end for end in (*found, *exact) if end is not None]
    return Estimate(value, max(min(ends), 0.0), max(ends))

"""The interval of a figure that is 0 at best, such as a KL divergence."""

import numpy as np
import pytest

from duelbench.core.results import Estimate
from duelbench.stats.shares import pooled_mean


@pytest.mark.parametrize("skew", [0.4, 1.0])
@pytest.mark.parametrize("rows", [20, 100])
def test_the_upper_end_is_rarely_below_the_truth_although_rows_are_skewed(rows, skew):
    chance, truth = np.random.default_rng(0), np.exp(skew**2 / 2)
    too_low = 0
    for _ in range(1000):
        tokens = chance.integers(5, 65, rows).astype(float)
        too_low += pooled_mean(tokens * chance.lognormal(0, skew, rows), tokens).high < truth
    assert too_low <= 25


def test_tokens_are_weighed_alike_and_rows_give_the_interval():
    value, low, high = pooled_mean(np.array([1.0, 27.0]), np.array([1.0, 9.0]))
    assert low < value == 2.8 < high
    assert pooled_mean(np.array([5.0]), np.array([10.0])) == Estimate(0.5)


def test_rounding_below_zero_is_zero():
    assert pooled_mean(np.array([-1e-9, 1e-10]), np.ones(2)) == Estimate(0, 0, 0)

"""The simulated queue against formulas, and what is made of it."""

import math

import numpy as np
import pytest

from duelbench.core.cells import Cell
from duelbench.core.keys import Setup, Workload
from duelbench.core.results import Sample
from duelbench.stats import responses
from duelbench.stats.capacity import MOST_UTILISATION, CapacityModel
from duelbench.stats.queues import responses_ms


def simulated(load, instances, requests, runs, seed=1):
    """Exponential times with a mean of 10 ms."""
    chance = np.random.default_rng(seed)
    busy = chance.exponential(10, (requests, runs))
    arrivals = chance.exponential(10 / load / instances, busy.shape).cumsum(axis=0)
    return responses_ms(arrivals, busy, instances), busy


@pytest.mark.parametrize(("instances", "mean_ms"), [(1, 10 / 0.4), (2, 10 / (1 - 0.6**2))])
def test_the_mean_response_is_that_of_the_textbook(instances, mean_ms):
    assert simulated(0.6, instances, 4000, 100)[0].mean() == pytest.approx(mean_ms, rel=0.02)


def test_the_bracket_holds_the_rate_that_the_formula_allows():
    busy = np.random.default_rng(2).exponential(10, 5000)
    exact = 100 - 1000 * math.log(100) / 150  # responses are exponential at the spare rate
    middle, low, high = CapacityModel(busy, 1).bracket_per_s(150)
    assert 0.75 * exact < low < exact < high and middle == pytest.approx(exact, rel=0.06)


def test_no_rate_is_held_by_too_slow_a_call_and_no_limit_allows_a_full_machine():
    model = CapacityModel([10.0] * 100, 2, repeats=20)
    assert model.bracket_per_s(9) == (0, 0, 0)
    assert model.bracket_per_s(1e6).value == pytest.approx(200 * MOST_UTILISATION, rel=0.02)


@pytest.mark.slow
def test_the_interval_of_a_p99_holds_the_truth_of_a_bursty_queue():
    answered, busy = simulated(0.6, 1, 1000, 60)
    truth = 25 * math.log(100)
    found = [responses.p99_of(answered[:, run], busy[:, run], 60, 1) for run in range(60)]
    assert sum(low <= truth <= high for _, low, high in found) >= 56
    assert np.median([high / low for _, low, high in found]) < 4


@pytest.mark.parametrize(
    ("rate", "count", "needed", "has_p50", "has_p99"),
    [
        (30, 10, 1000, False, False),
        (30, 999, 1000, True, False),
        (30, 1000, 1000, True, True),
        (89, 2000, 3000, True, False),
        (99, 2000, 396_000, False, False),
    ],
)
def test_a_busier_queue_needs_more_requests_for_a_percentile(rate, count, needed, has_p50, has_p99):
    samples = [Sample(0, 0, 10, started_s=n / rate, wait_ms=2, late_ms=0) for n in range(count)]
    timing = responses.timing_of(samples, Cell(Workload(rate=rate), Setup()))
    assert timing.requests_for_p99 == pytest.approx(needed, abs=100)
    assert timing.response_p50_ms == (12 if has_p50 else None)
    assert timing.response_p99_ms == (12 if has_p99 else None)
    assert timing.utilisation == pytest.approx(rate / 100) and timing.latency_mean_ms == 10

"""The statistics that are made of a workload's rows."""

import numpy as np
import pytest

from duelbench.core.keys import Workload
from duelbench.core.results import Readings, Sample
from duelbench.stats import drift, passes, shares


def test_lengths_that_vary_are_neither_spread_nor_drift():
    samples = [Sample(0, turn, ms) for turn in range(40) for ms in (1.0, 1.0, 10.0)]
    readings = Readings(timed_rows=6, timed_tokens=60)
    timing = passes.timing_of(samples, readings, Workload(batch=2, new_tokens=None))
    assert (timing.latency_std_ms, drift.of_latency(passes.evened(samples, readings))) == (0, 0)
    assert (timing.latency_median_ms, timing.latency_mean_ms, timing.latency_p95_ms) == (1, 4, 10)
    assert (timing.items_per_s, timing.tokens_per_s) == pytest.approx((500, 5000))


def test_the_interval_of_a_change_in_accuracy_holds_the_truth():
    draws = np.random.default_rng(0).multinomial(200, [0.01, 0.04, 0.95], 400)
    found = (shares.paired_change(gained, lost, 200) for gained, lost, _ in draws)
    assert np.mean([low <= -0.03 <= high for _, low, high in found]) >= 0.95

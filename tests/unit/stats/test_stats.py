import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from duelbench.core.keys import Workload
from duelbench.core.results import Estimate, Sample
from duelbench.stats import drift, latency, paired, shares
from duelbench.stats.intervals import median_of
from duelbench.stats.overall import overall_speedup
from duelbench.stats.verdicts import verdict


def metrics_of(calls):
    timing = latency.timing_of(calls, Workload())
    return {name: value for name, value in vars(timing).items() if value is not None}


def samples(*processes):
    return [
        Sample(process, turn, float(ms))
        for process, turns in enumerate(processes)
        for turn, ms in enumerate(turns)
    ]


@pytest.mark.parametrize("count", [6, 7, 9, 10, 17, 30, 101, 1000])
def test_the_medians_interval_is_scipys(count):
    values = np.random.default_rng(count).lognormal(size=count)
    estimate = median_of(list(values))
    assert (estimate.low, estimate.high) == stats.quantile_test(values).confidence_interval()


def test_five_turns_give_no_interval_and_so_no_winner():
    estimate = paired.speedup(samples([10] * 5), samples([1] * 5))
    assert estimate == Estimate(10)
    assert verdict(estimate, 0.03) == "unsure"


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (1.04, 1.2, "faster"), (1.02, 1.2, "unsure"), (0.98, 1.02, "same"), (1.01, 1.025, "same"),
        (0.9, 1.1, "unsure"), (0.8, 0.98, "unsure"), (0.8, 0.96, "slower"),
    ],
)  # fmt: skip
def test_a_verdict_needs_the_whole_interval(low, high, expected):
    assert verdict(Estimate((low + high) / 2, low, high), 0.03) == expected


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.floats(9, 11), st.floats(10, 12)), min_size=1, max_size=30))
def test_swapping_the_sides_mirrors_the_verdict(turns):
    a, b = (samples(side) for side in zip(*turns, strict=True))
    there, back = (verdict(paired.speedup(*pair), 0.03) for pair in ((a, b), (b, a)))
    assert back == {"faster": "slower", "slower": "faster"}.get(there, there)


def test_pairing_cancels_what_hits_both():
    load = np.linspace(1, 3, 20)
    estimate = paired.speedup(samples(11 * load), samples(10 * load))
    assert (estimate.low, estimate.high) == pytest.approx((1.1, 1.1))


def test_calls_inside_a_turn_are_one_observation():
    a, b = ([Sample(0, turn, ms) for turn in range(3) for _ in range(50)] for ms in (2.0, 1.0))
    assert paired.speedup(a, b).low is None


def test_each_set_of_processes_is_one_observation():
    offsets = [1.05, 0.95, 1.04]
    estimate = paired.speedup(samples(*([o] * 500 for o in offsets)), samples(*[[1] * 500] * 3))
    expected = stats.ttest_1samp(np.log(offsets), 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(np.exp(expected)))


def test_cells_that_never_met_get_no_interval():
    later = [Sample(0, turn, 5.0) for turn in range(20, 40)]
    assert paired.speedup(samples([10] * 20), later) == Estimate(2)


@pytest.mark.parametrize(
    ("count", "tails"),
    [(99, []), (100, ["p90"]), (200, ["p90", "p95"]), (1000, ["p90", "p95", "p99"])],
)
def test_tails_only_where_the_sample_carries_them(count, tails):
    metrics = metrics_of(samples(range(1, count + 1)))
    assert [name.split("_")[1] for name in metrics if name.startswith("latency_p")] == tails


def test_one_sample_has_no_deviation():
    assert "latency_std_ms" not in metrics_of(samples([3]))
    assert metrics_of(samples([1, 2, 6]))["latency_std_ms"] == math.sqrt(7)


def test_drift_is_a_trend_within_a_process():
    assert drift.of_latency(samples([10] * 6 + [12] * 6)) == pytest.approx(0.2)
    assert drift.of_latency(samples([10] * 12, [20] * 12)) == 0
    assert drift.of_latency(samples([10] * 5 + [20] * 6)) is None


def test_only_drift_that_is_not_shared_and_is_no_noise_is_in_the_ratio():
    steady, slowing = samples([10] * 30), samples(np.linspace(10, 20, 30))
    assert drift.is_in_ratio(steady, slowing) and not drift.is_in_ratio(slowing, slowing)
    noise = np.random.default_rng(0).lognormal(sigma=0.3, size=(100, 30))
    assert sum(drift.is_in_ratio(steady, samples(turns)) for turns in noise) <= 2


def test_an_anytime_interval_holds_at_every_look_where_a_fixed_one_does_not():
    missed = {False: 0, True: 0}
    for values in np.random.default_rng(0).standard_cauchy((300, 80)).tolist():
        for is_anytime in missed:
            looks = (median_of(values[:n], is_anytime=is_anytime) for n in range(8, 81))
            missed[is_anytime] += any(not one.low <= 0 <= one.high for one in looks)
    assert missed[True] <= 15 and missed[False] > 45


def with_workers(*stints):
    turns = [(worker, ms) for worker, stint in enumerate(stints) for ms in stint]
    return [Sample(0, turn, ms, worker=worker) for turn, (worker, ms) in enumerate(turns)]


def test_the_allowance_shrinks_only_with_fresh_workers():
    one, four = with_workers([1] * 40), with_workers(*[[1] * 10] * 4)
    pairs = (one, one), (one, four), (four, four)
    highs = [paired.speedup(*pair, paired.Method(paired.FIXED, 0.04)).high for pair in pairs]
    assert highs == pytest.approx([1.04, 1.04 ** (0.625**0.5), 1.04**0.5])


def test_workers_that_differ_by_more_than_the_allowance_widen_the_interval():
    steady = with_workers(*[[1] * 50] * 5)
    uneven = with_workers(*([ms] * 50 for ms in (0.8, 1, 1, 1, 1.25)))
    assert paired.speedup(steady, uneven) == (1, 1, 1)
    assert paired.speedup(steady, uneven, paired.Method(paired.FIXED, 0.02)).high > 1.14


def test_the_leader_is_found_in_turns_taken_after_the_baseline_left():
    baseline, early, late = samples([9] * 8), samples([4] * 40), samples([5] * 8 + [3] * 32)
    assert paired.leader_of([baseline, early, late]) == 2


def test_further_tokens_are_timed_apart_from_the_first():
    calls = [Sample(0, turn, 100.0, 30.0) for turn in range(5)]
    eight, one = (latency.timing_of(calls, Workload(new_tokens=count)) for count in (8, 1))
    assert (eight.first_token_ms, eight.next_token_ms) == (30, 10)
    assert (one.first_token_ms, one.next_token_ms) == (30, None)


def test_more_shapes_in_one_heat_do_not_narrow_the_overall_interval():
    cell = Estimate(2, 2 / 1.1, 2 * 1.1)
    assert overall_speedup([[cell] * 24]).high == pytest.approx(2 * 1.1)
    assert overall_speedup([[cell]] * 4).high == pytest.approx(2 * 1.1**0.5)
    assert overall_speedup([[Estimate(2), Estimate(0.5)]]) == Estimate(1)


def test_a_cosines_interval_allows_for_bad_rows_too_rare_to_be_drawn():
    """One row in 40 is ruined, so the true mean of 0.975 must seldom pass for 0.98."""
    chance, passes = np.random.default_rng(0), 0
    for rows in (20, 40, 100) * 10:
        cosines = (chance.random(rows) >= 0.025).astype(float)
        passes += shares.resampled_likeness(lambda r, c=cosines: c[r].mean(), rows).low >= 0.98
    assert passes == 0
    assert shares.resampled_likeness(lambda _: 0.9976, 400).low > 0.98

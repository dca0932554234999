"""Scheduling and stopping, on scripted latencies: no time passes."""

import itertools
import random
from collections import Counter

import pytest

from duelbench.keys import Measure
from duelbench.measure import turns
from duelbench.results import Estimate
from duelbench.stats.intervals import is_within, median_of
from duelbench.stats.paired import verdict


def runner(latencies, diary=None, name=None):
    """``latencies`` is one number, or an iterable with one per call."""
    calls = itertools.repeat(latencies) if isinstance(latencies, int | float) else iter(latencies)

    def take(count, lead_in, expected_s):
        if diary is not None:
            diary.append((name, count, lead_in))
        return turns.Turn(list(itertools.islice(calls, lead_in, lead_in + count)), [])

    return turns.Runner(take)


def noisy(ms, spread, seed):
    generator = random.Random(seed)
    while True:
        yield ms * generator.lognormvariate(0, spread)


def timed(one):
    return [ms for turn in one.turns for ms in turn.latency_ms]


def ratio(a, b):
    return median_of([x / y for x, y in zip(a.medians_ms, b.medians_ms, strict=True)])


@pytest.mark.parametrize("count", range(2, 8))
def test_every_runner_has_each_place_and_each_predecessor_equally_often(count):
    rounds = list(itertools.islice(turns.orders(count), 2 * count))
    places = Counter(pair for order in rounds for pair in enumerate(order))
    neighbours = Counter(pair for order in rounds for pair in itertools.pairwise(order))
    assert (len(places), set(places.values())) == (count * count, {2})
    assert (len(neighbours), set(neighbours.values())) == (count * (count - 1), {2})


@pytest.mark.parametrize("samples", [1, 5, 30, 31, 1000])
def test_a_fixed_count_is_exact(samples):
    runners = [runner(1), runner(300)]
    turns.race(runners, Measure(samples=samples, max_seconds=0.001))
    assert [len(timed(one)) for one in runners] == [samples, samples]


@pytest.mark.parametrize("warmup", [0, 1, 5, 1000])
def test_a_fixed_warm_up_is_exact(warmup):
    one = runner(itertools.count(1))
    turns.race([one], Measure(samples=2, warmup=warmup))
    assert timed(one) == [warmup + 1, warmup + 2]


@pytest.mark.parametrize("steady_ms", [1, 200])
def test_the_warm_up_outlasts_slow_first_calls(steady_ms):
    slow = [steady_ms * factor for factor in (9, 6, 4, 3, 2, 1.5)]
    one = runner(itertools.chain(slow, itertools.repeat(steady_ms)))
    turns.race([one], Measure())
    assert set(timed(one)) == {steady_ms}
    assert one.is_steady


def test_a_warm_up_that_never_settles_is_cut_off_and_marked():
    one = runner(5000 * 0.9**call for call in itertools.count())
    turns.race([one], Measure(samples=1))
    assert not one.is_steady


@pytest.mark.parametrize("call_ms", [3_000, 8_000, 60_000])
def test_noise_in_calls_that_use_up_the_budget_is_not_taken_for_warming_up(call_ms):
    runners = [runner(noisy(call_ms, 0.08, seed)) for seed in range(200)]
    for one in runners:
        turns.warm_up(one, Measure())
    assert sum(not one.is_steady for one in runners) <= 2


def test_precise_cells_stop_early_and_noisy_ones_at_the_budget():
    quiet = [runner(noisy(100, 0.005, seed)) for seed in (1, 2)]
    loud = [runner(noisy(100, 0.3, seed)) for seed in (1, 2)]
    for runners in (quiet, loud):
        turns.race(runners, Measure())
    assert len(quiet[0].turns) == 10
    assert sum(one.spent_ms for one in loud) == pytest.approx(20_000, rel=0.05)


def test_a_clear_winner_does_not_stop_the_race():
    def turns_taken(rival_ms):
        runners = [runner(noisy(150, 0.04, 1)), runner(noisy(rival_ms, 0.04, 2))]
        turns.race(runners, Measure(max_seconds=1000))
        assert is_within(ratio(*runners), 0.02)
        return len(runners[0].turns)

    assert turns_taken(150) == turns_taken(600) > 10


def test_slow_calls_still_get_five_or_enough_for_an_interval():
    alone, pair = [runner(60_000)], [runner(60_000), runner(30_000)]
    for runners in (alone, pair):
        turns.race(runners, Measure())
    assert len(timed(alone[0])) == 5
    assert ratio(*pair) == Estimate(2, 2, 2)


def test_only_short_calls_that_were_paused_get_a_lead_in():
    diary = []
    turns.race([runner(1, diary, "short"), runner(500, diary, "long")], Measure(warmup=2))
    turns.race([runner(1, diary, "alone")], Measure(warmup=2))
    last = {name: lead_in for name, _, lead_in in diary}
    assert last == {"short": turns.LEAD_IN_MS, "long": 0, "alone": 0}


def test_simulated_twins_rarely_win_and_a_tenth_is_named():
    def verdicts(scale):
        found = Counter()
        for seed in range(200):
            runners = [runner(noisy(100 * scale, 0.05, seed)), runner(noisy(100, 0.05, -1 - seed))]
            turns.race(runners, Measure())
            found[verdict(ratio(*runners), 0.03)] += 1
        return found

    twins = verdicts(1)
    assert twins["faster"] + twins["slower"] <= 2
    assert twins["same"] > 100
    assert verdicts(1.1)["faster"] >= 195

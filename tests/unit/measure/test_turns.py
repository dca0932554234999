"""Scheduling and stopping, on scripted latencies: no time passes."""

import itertools
import random
from collections import Counter

import pytest

from duelbench.core.keys import Measure
from duelbench.core.results import Estimate
from duelbench.measure import stopping, turns
from duelbench.stats import paired
from duelbench.stats.intervals import is_within
from duelbench.stats.limits import Fit, Limit
from duelbench.stats.verdicts import verdict


def runner(latencies, diary=None, name=None, offsets=None, renewal_ms=500):
    """``latencies`` is one number, or an iterable with one per call.

    With ``offsets`` it can be renewed, and each worker's calls are scaled by the next of them.
    """
    calls = itertools.repeat(latencies) if isinstance(latencies, int | float) else iter(latencies)
    offset = [next(offsets) if offsets else 1]

    def take(count, lead_in, expected_s):
        if diary is not None:
            diary.append((name, count, lead_in))
        taken = itertools.islice(calls, lead_in, lead_in + count)
        return turns.Turn([ms * offset[0] for ms in taken], [])

    def renew():
        offset[0] = next(offsets)
        return renewal_ms

    return turns.TimedCell(take, renew=renew if offsets else None, renewal_ms=renewal_ms)


def noisy(ms, spread, seed):
    generator = random.Random(seed)
    while True:
        yield ms * generator.lognormvariate(0, spread)


def timed(one):
    return [ms for turn in one.turns for ms in turn.latency_ms]


def ratio(a, b, method=None):
    return paired.speedup(a.summaries, b.summaries, method)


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
    steps = itertools.pairwise(diary[4:])  # after the warm-ups
    found = {(before[0], name, lead_in) for before, (name, _, lead_in) in steps}
    assert {step for step in found if step[2]} == {("long", "short", 40), ("short", "short", 20)}


@pytest.mark.slow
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


def workers_of(one):
    return Counter(turn.worker for turn in one.summaries)


def test_only_workers_that_are_quick_to_renew_are_renewed_and_never_for_a_few_last_turns():
    quick, dear = (
        runner(noisy(100, 0.3, ms), offsets=itertools.repeat(1), renewal_ms=ms)
        for ms in (500, 5000)
    )
    turns.race([quick, dear, unforked := runner(noisy(100, 0.3, 1))], Measure())
    assert len(workers_of(quick)) > 5 and min(workers_of(quick).values()) >= 6
    assert len(workers_of(dear)) == len(workers_of(unforked)) == 1


@pytest.mark.parametrize(("rivals", "sets"), [(1, 1), (2, 3)])
def test_a_lone_cell_and_repeated_sets_keep_their_workers(rivals, sets):
    runners = [runner(noisy(100, 0.3, n), offsets=itertools.repeat(1)) for n in range(rivals)]
    turns.race(runners, Measure(processes=sets))
    assert len(runners[0].turns) > 50 and len(workers_of(runners[0])) == 1


def test_a_renewed_worker_warms_up_again_and_a_fixed_count_stays_exact():
    diary = []
    runners = [runner(200, diary, n, itertools.repeat(1), renewal_ms=100) for n in range(2)]
    turns.race(runners, Measure(samples=30, warmup=1))
    assert len(timed(runners[0])) == 30 and len(workers_of(runners[0])) == 5
    assert sum(calls for name, calls, _ in diary if name == 0) == 30 + 5


def simulated(measure, slowdowns, races=200, offset=0.01, renewal_ms=500):
    """Turns scatter by 5%, and each worker keeps an offset for life."""
    for seed in range(races):
        runners = [
            runner(
                noisy(100 * slowdown, 0.035, f"calls {seed} {place}"),
                offsets=noisy(1, offset, f"workers {seed} {place}"),
                renewal_ms=renewal_ms,
            )
            for place, slowdown in enumerate(slowdowns)
        ]
        turns.race(runners, measure)
        yield runners


@pytest.mark.slow
@pytest.mark.parametrize("until", ["precision", "verdict"])
@pytest.mark.parametrize(
    ("offset", "renewal_ms"),
    [(0.01, 500), (0.01, 10**6), (0.02, 500)],
    ids=["fresh", "dear", "wide"],
)
def test_the_interval_at_the_stop_covers_the_workers_offsets(until, offset, renewal_ms):
    measure = Measure(until=until, max_seconds=6)
    races = list(simulated(measure, (1, 1), 150, offset, renewal_ms))
    found = [ratio(*pair, stopping.method_for(measure)) for pair in races]
    assert sum(one.low <= 1 <= one.high for one in found) >= 0.9 * len(races)
    assert sum(verdict(one, 0.03) in ("faster", "slower") for one in found) <= 2
    if until == "precision" and (offset, renewal_ms) != (0.01, 500):  # the turns alone would not
        assert sum(s.low <= 1 <= s.high for s in itertools.starmap(ratio, races)) < 0.9 * len(races)


@pytest.mark.slow
def test_looking_at_every_turn_does_not_breed_winners_at_the_margin():
    measure = Measure(until="verdict")
    races = simulated(measure, (1.03, 1), 100)
    found = Counter(verdict(ratio(*pair, stopping.method_for(measure)), 0.03) for pair in races)
    assert found["faster"] <= 2 and found["same"] <= 2


def test_a_tenth_is_settled_in_a_fraction_of_the_budget():
    measure = Measure(until="verdict")
    races = list(simulated(measure, (1.1, 1), 100))
    found = Counter(verdict(ratio(*pair, stopping.method_for(measure)), 0.03) for pair in races)
    assert found == {"faster": 100}
    assert sum(pair[0].spent_ms for pair in races) / 100 < 3000


def test_settled_losers_leave_and_the_leaders_race_on_until_one_wins():
    verdicts = Counter()
    for baseline, slow, second, best in simulated(Measure(until="verdict"), (2, 3, 1.08, 1), 20):
        assert len(slow.turns) == len(baseline.turns) <= 12
        assert len(best.turns) == len(second.turns) >= len(slow.turns)
        among_all = stopping.method_for(Measure(until="verdict")).among(4)
        verdicts[verdict(ratio(second, best, among_all), 0.03)] += 1
    assert verdicts == {"faster": 20}


@pytest.mark.parametrize("until", ["precision", "verdict"])
@pytest.mark.parametrize("count", [2, 4, 12])
def test_slow_calls_get_the_turns_that_a_winner_among_all_needs(until, count):
    runners = [runner(60_000 * (place + 1)) for place in range(count)]
    turns.race(runners, measure := Measure(until=until))
    among_all = stopping.method_for(measure).among(count)
    assert verdict(ratio(runners[1], runners[0], among_all), 0.03) == "faster"
    assert len(runners[0].turns) <= 12


def twins(old_ms, new_ms, spread, seed):
    old, new = runner(noisy(old_ms, spread, seed)), runner(noisy(new_ms, spread, seed + 100))
    return old, new


@pytest.mark.parametrize(("factor", "is_over"), [(0.5, False), (1, False), (1.25, True)])
def test_twins_stop_once_their_threshold_is_settled_whatever_the_others_do(factor, is_over):
    measure = Measure(until="verdict", threshold=0.1, max_seconds=5)
    runners = [*twins(20, 20 * factor, 0.03, 1), *twins(30, 33, 0.03, 2)]
    runners[1].twin, runners[3].twin = 0, 2
    turns.race(runners, measure)
    old, new, on_the_edge, its_new = runners
    method = stopping.method_for(measure)
    assert Limit.on_slowdown(0.1).judge(ratio(new, old, method)) is (
        Fit.MISSES if is_over else Fit.FITS
    )
    assert Limit.on_slowdown(0.1).judge(ratio(its_new, on_the_edge, method)) is Fit.UNDECIDED
    assert len(new.turns) == len(old.turns) < 20 < len(on_the_edge.turns)

"""However often a tune looks, and at however many setups, a wrong pass stays rare."""

import itertools

import numpy as np
import pytest
from made_up_tune import job_of
from scipy import stats

from duelbench.core.decision import Wishes
from duelbench.measure.checks.agreement import agreement_of
from duelbench.stats.sequential import Look, rows_needed
from duelbench.stats.shares import exact_share
from duelbench.tuning import guesses
from duelbench.tuning.proof import NEIGHBOURS, Verdict, verdict_at

pytestmark = [pytest.mark.usefixtures("offline"), pytest.mark.slow]


def verdict_for(misses, look, last, wishes):
    def figures(risk):
        names = ("agreement", "agreement_low", "agreement_high")
        return dict(zip(names, exact_share(look.rows - misses, look.rows, risk), strict=True))

    return verdict_at(look, last, figures, wishes)[0]


def chance_to_pass(looks, wishes, true_share):
    """Exactly: follow the chance of each count of changed answers from look to look."""
    chances, rows, passed = np.ones(1), 0, 0.0
    for look in looks:
        more = look.rows - rows
        chances = np.convolve(chances, stats.binom.pmf(range(more + 1), more, 1 - true_share))
        rows = look.rows
        for misses in np.flatnonzero(chances > 1e-12):
            verdict = verdict_for(int(misses), look, looks[-1], wishes)
            passed += chances[misses] * (verdict is Verdict.PASSED)
            chances[misses] *= verdict is Verdict.OPEN
    assert chances.sum() < 1e-8, "the last look leaves nothing open"
    return passed


@pytest.mark.parametrize(
    ("keys", "made"),
    [
        ([], {"instructions": "avx512_bf16"}),
        ([], {"goal": "throughput"}),
        ([], {"rows": 330}),
        ([], {"min_agreement": 0.9}),
        (["framework=ort", "dtype=int8", "options.recipe=plain"], {}),
    ],
)
def test_the_chance_that_any_setup_passes_from_just_below_the_limit_is_small(keys, made):
    job = job_of(*keys, **made)
    trials, least = job.trials, job.wishes.min_agreement
    count = len(trials.kinds) * trials.for_each_kind
    assert count * sum(look.risk for look in trials.looks) == pytest.approx(0.025)
    assert 0 < count * chance_to_pass(trials.looks, job.wishes, least - 1e-6) <= 0.025


def test_looking_as_often_at_the_usual_interval_would_pass_too_many():
    job = job_of("framework=ort", "dtype=int8", "options.recipe=plain")
    naive = [Look(look.rows, 0.025) for look in job.trials.looks]
    assert chance_to_pass(naive, job.wishes, 0.98 - 1e-6) > 0.04


def test_a_setup_that_is_clearly_good_enough_nearly_always_passes():
    job = job_of(instructions="avx512_bf16")
    assert chance_to_pass(job.trials.looks, job.wishes, 0.995) > 0.98


@pytest.mark.parametrize("true_share", [0.99, 0.992, 0.994, 0.996])
def test_giving_up_early_seldom_costs_a_pass_that_all_rows_would_have_given(true_share):
    job = job_of(instructions="avx512_bf16")
    looks = job.trials.looks
    on_all_rows_at_once = chance_to_pass(looks[-1:], job.wishes, true_share)
    assert chance_to_pass(looks, job.wishes, true_share) > on_all_rows_at_once - 0.01


@pytest.mark.parametrize(("misses", "verdict"), [(3, Verdict.OPEN), (7, Verdict.FAILED)])
def test_a_few_unlucky_rows_at_the_start_do_not_end_a_trial(misses, verdict):
    job = job_of(instructions="avx512_bf16")
    first, *_, last = job.trials.looks
    assert first.rows == 67 and verdict_for(misses, first, last, job.wishes) is verdict


def test_few_rows_go_to_the_few_setups_that_they_can_prove():
    assert rows_needed(0.98) == 183 and rows_needed(1) is None
    assert job_of(rows=244).trials.kinds == {"ort graph int8_static smooth"}
    assert not job_of(rows=240).trials.kinds


@pytest.mark.parametrize(("noise", "verdict"), [(0.001, Verdict.PASSED), (0.12, Verdict.FAILED)])
def test_an_embedder_passes_only_on_all_rows_and_only_with_its_neighbours(noise, verdict):
    job = job_of("framework=ort", "dtype=int8", rows=700, min_neighbours=0.9)
    chance = np.random.default_rng(0)
    expected = chance.normal(size=(600, 32)) + 3  # vectors that are alike, as an embedder's are
    answers = expected + chance.normal(0, 2 * noise, expected.shape)
    verdicts = [
        verdict_at(
            look,
            job.trials.looks[-1],
            lambda risk, rows=look.rows: agreement_of(
                "embedder", [], answers[:rows], expected[:rows], (), risk
            ),
            Wishes(min_neighbours=0.9),
        )
        for look in job.trials.looks
    ]
    assert verdicts[-1] == (verdict, NEIGHBOURS if verdict is Verdict.FAILED else "")
    assert Verdict.PASSED not in dict(verdicts[:-1])


def test_a_guess_does_not_depend_on_the_order_in_which_a_set_gives_its_traits():
    traits = ("ort", "int8_static", "unfused and static", "recipe=smooth")
    assert len({guesses.gain_of(order) for order in itertools.permutations(traits)}) == 1

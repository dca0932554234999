"""The one rule for "fits", and the one for "faster"."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duelbench.core.results import Estimate
from duelbench.stats.limits import Fit, Limit
from duelbench.stats.verdicts import FASTER, SAME, SLOWER, UNSURE, verdict


@pytest.mark.parametrize(
    ("figure", "at_most_10", "at_least_10"),
    [
        (Estimate(8, 7, 9), Fit.FITS, Fit.MISSES),
        (Estimate(9, 8, 10), Fit.FITS, Fit.UNDECIDED),
        (Estimate(9.5, 9, 11), Fit.UNDECIDED, Fit.UNDECIDED),
        (Estimate(11, 10, 12), Fit.UNDECIDED, Fit.FITS),
        (Estimate(12, 11, 13), Fit.MISSES, Fit.FITS),
        (Estimate(10, 10, 10), Fit.FITS, Fit.FITS),
        (Estimate(1), Fit.UNDECIDED, Fit.UNDECIDED),
        (None, Fit.UNDECIDED, Fit.UNDECIDED),
    ],
)
def test_a_limit_is_decided_only_by_a_whole_interval(figure, at_most_10, at_least_10):
    assert Limit.at_most(10).judge(figure) is at_most_10
    assert Limit.at_least(10).judge(figure) is at_least_10


def test_by_value_alone_only_an_unknown_figure_is_undecided():
    figures = [Estimate(10), Estimate(9, 1, 99), Estimate(11, 1, 99), None]
    fits = [Limit.at_most(10).judge(figure, by_value_alone=True) for figure in figures]
    assert fits == [Fit.FITS, Fit.FITS, Fit.MISSES, Fit.UNDECIDED]


def test_a_miss_is_a_factor_above_one_on_either_side():
    assert Limit.at_most(10).times_beyond(20) == Limit.at_least(10).times_beyond(5) == 2


@pytest.mark.parametrize(
    ("speedup", "strictly", "with_margin_on_value", "trusting_a_gap"),
    [
        (Estimate(1.2, 1.1, 1.3), FASTER, FASTER, FASTER),
        (Estimate(1.1, 1.01, 1.2), UNSURE, FASTER, UNSURE),
        (Estimate(1.1, 1, 1.2), UNSURE, UNSURE, UNSURE),
        (Estimate(1.02, 1.01, 1.025), SAME, SAME, SAME),
        (Estimate(1.4), UNSURE, UNSURE, UNSURE),
        (Estimate(1.6), UNSURE, UNSURE, FASTER),
        (Estimate(3, 0.5, 9), UNSURE, UNSURE, UNSURE),
    ],
)
def test_each_argument_of_a_verdict_asks_for_less_in_one_way(
    speedup, strictly, with_margin_on_value, trusting_a_gap
):
    assert verdict(speedup, 0.03) == strictly
    assert verdict(speedup, 0.03, margin_on_value_alone=True) == with_margin_on_value
    assert verdict(speedup, 0.03, trusts_wide_gap=True) == trusting_a_gap


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(50, 200), min_size=3, max_size=3).map(sorted), st.booleans())
def test_a_lenient_verdict_mirrors_too(percents, has_interval):
    low, value, high = (percent / 100 for percent in percents)
    speedup = Estimate(value, low, high) if has_interval else Estimate(value)
    there, back = (
        verdict(ratio, 0.035, margin_on_value_alone=True, trusts_wide_gap=True)
        for ratio in (speedup, speedup.inverse)
    )
    assert back == {FASTER: SLOWER, SLOWER: FASTER}.get(there, there)

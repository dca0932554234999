"""What is said of a comparison must be what its evidence shows."""

import io
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import FOUR_SETUPS, measurements_for, results_for

from duelbench.core.colours import colour_of, colours_of
from duelbench.core.results import Estimate
from duelbench.report.content import answer, digits, wording
from duelbench.report.render import terminal
from duelbench.report.render.markdown import markdown_of
from duelbench.report.render.page import page_of
from duelbench.stats.analysis import results_of

CLOSE = re.compile(r"\btied?\b|too close|as fast as")
RATIOS = st.floats(-12, 12).map(lambda exponent: 2**exponent)


def everywhere(results):
    console = terminal.console_for(text := io.StringIO())
    terminal.print_results(console, results)
    html = re.sub(r"<(svg|style|script).*?</\1>|<[^>]+>", " ", page_of(results).html, flags=re.S)
    return [" ".join(one.split()) for one in (text.getvalue(), markdown_of(results), html)]


def as_first_stored(results):
    return [replace(result, race_leader="", race_leader_speedup=None) for result in results]


@pytest.mark.parametrize(
    ("estimate", "phrase", "interval"),
    [
        ((1.23456, 1.22, 1.25), "1.23x faster", "1.22 to 1.25x faster"),
        ((1.2, 1.1891, 1.2101), "1.20x faster", "1.18 to 1.22x faster"),
        ((0.19, 0.17, 0.21), "5.3x slower", "4.7 to 5.9x slower"),
        ((1.0, 0.99, 1.01), "tie", "1.02x slower to 1.01x faster"),
        ((1.04, 1.0, 1.08), "too close to call", "1.00 to 1.08x faster"),
        ((1.2, 0.9, 1.6), "probably faster (1.2x)", "1.12x slower to 1.60x faster"),
        ((15, 0.04, 29), "probably faster (15x)", "25x slower to 29x faster"),
        ((0.05, 1e-9, 3), "probably slower (20x)", "over 10,000x slower to 3.0x faster"),
        ((1.1, 0.8, 1.4), "unclear", "1.25x slower to 1.40x faster"),
        ((1.0, None, None), "unclear", "no interval"),
    ],
)
def test_a_speedup_in_words(estimate, phrase, interval):
    assert wording.phrase(Estimate(*estimate), 0.03) == phrase
    assert digits.interval(Estimate(*estimate)) == interval


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(RATIOS | st.floats(0.85, 1.15), min_size=3, max_size=3).map(sorted))
def test_only_what_is_shown_to_be_close_is_called_close_and_no_factor_is_below_one(ends):
    estimate = Estimate(ends[1], ends[0], ends[2])
    phrase = wording.phrase(estimate, 0.03)
    assert not CLOSE.search(phrase) or (ends[0] > 0.9 and ends[2] <= 1.1)
    assert "slower" not in phrase or estimate.value < 1
    assert "faster" not in phrase or estimate.value > 1
    numbers = re.findall(r"\d[\d,.]*", f"{phrase} {digits.interval(estimate)}")
    assert all(float(number.replace(",", "")) >= 1 for number in numbers)


@pytest.mark.parametrize("stored", [list, as_first_stored])
def test_a_large_gap_with_a_wide_interval_is_probable_and_keeps_its_tags(stored):
    ms = {"torch": [150] * 10, "tf": [10] * 8 + [400] * 2}
    results = results_for("framework=torch,tf", lambda cell: ms[cell.setup.framework], noise=0)
    assert [(r.standing, r.verdict) for r in results] == [("tie", "baseline"), ("tie", "unsure")]
    for text in everywhere(stored(results)):
        assert "tf-graph is probably faster than torch-eager, by about 15x" in text
        assert "raise measure.max" in text and not CLOSE.search(text)


def in_two_memory_groups(turns_of_the_baseline):
    """The last setup is 20 times slower than the second, and never took turns with it."""
    plan, (race,) = measurements_for("replica=0,1,2", lambda c: (100, 10, 200)[c.setup.replica])

    def later(measured):
        return tuple(sample._replace(turn=sample.turn + 10) for sample in measured.samples)

    first = replace(race[0], samples=race[0].samples + later(race[0]) * turns_of_the_baseline)
    return results_of([first, race[1], replace(race[2], samples=later(race[2]))], plan.settings)


@pytest.mark.parametrize("turns_of_the_baseline", [True, False])
def test_setups_that_never_took_turns_are_not_compared(turns_of_the_baseline):
    results = in_two_memory_groups(turns_of_the_baseline)
    assert [result.standing for result in results] == ["behind", "tie", "tie"]
    for text in everywhere(results):
        assert "torch-eager-r1 leads: not compared with torch-eager-r2" in text
        assert "free some memory" in text and not CLOSE.search(text)
        assert ("2.0" in text and "x slower" in text) == turns_of_the_baseline
    assert not CLOSE.search(" ".join(answer.sentences(as_first_stored(results))))


@pytest.mark.parametrize("stored", [list, as_first_stored])
def test_setups_that_are_shown_to_be_close_tie(stored):
    ms = {"eager": 100, "torchscript": 50, "graph": 50.2, "xla": 80}
    results = results_for(f"{FOUR_SETUPS} batch=1,2", lambda c: ms[c.setup.mode], noise=0.002)
    assert "Of 2 workloads, 2 are tied." in answer.sentences(stored(results))


@pytest.mark.slow
@pytest.mark.charts
def test_a_filter_that_hides_the_rival_makes_no_winner():
    results = results_for(f"{FOUR_SETUPS} batch=1,2", lambda cell: 10, noise=0.002)
    for label in {result.label for result in results}:
        assert "wins" not in page_of([r for r in results if r.label == label]).html


def test_a_cell_is_one_run_and_figures_say_what_they_are():
    for text in everywhere(results_for("framework=torch,tf batch=1,2,3")):
        assert set(re.findall(r"(\d+) cells?\b", text)) <= {"6"}
        assert "median times over 3 workloads" in text and "mean ± std" in text


@pytest.mark.slow
@pytest.mark.charts
def test_a_setup_keeps_its_colour_unless_a_rival_looks_like_it():
    def colours(command):
        html = page_of(results_for(command)).html
        pairs = re.findall(r'color: (#\w+)" aria-hidden="true">.</span>&nbsp;([\w.-]+)', html)
        return {label: colour for colour, label in pairs}

    first = colours("framework=torch,tf dtype=float32,bfloat16")
    second = colours("framework=tf,torch dtype=bfloat16,float32")
    assert len(set(first.values())) == len(first) == 4 and first.items() <= second.items()
    int8 = colours("framework=torch,ort dtype=float32,int8")
    assert int8["torch-eager"] == first["torch-eager"] and len(set(int8.values())) == 4
    assert int8 == colours_of(int8) and int8["torch-eager-int8"] != colour_of("torch-eager-int8")
    assert int8["ort-graph-int8"] == colour_of("ort-graph-int8")


@pytest.mark.parametrize(
    ("older", "said"),
    [
        (lambda result: False, None),
        (lambda result: result.setup == "tf-graph", "5.27.1 for torch-eager; 4.57.6 for tf-graph."),
        (
            lambda result: result.setup == "tf-graph" or result.model == "transfo-xl-wt103",
            "4.57.6 for torch-eager with transfo-xl-wt103 and tf-graph.",
        ),
    ],
)
def test_every_report_says_when_setups_had_different_versions_of_transformers(older, said):
    results = [
        replace(result, facts={"version.transformers": "4.57.6" if older(result) else "5.27.1"})
        for result in results_for("framework=torch,tf model=gpt2,ctrl,transfo-xl-wt103")
    ]
    for text in everywhere(results):
        assert ("different versions of transformers" in text) == bool(said)
        assert not said or said in text

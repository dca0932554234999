import io
from dataclasses import replace

import pytest
from synthetic import FOUR_SETUPS, results_for

from duelbench.core.results import Timing
from duelbench.report.content import answer, digits
from duelbench.report.content.overall import overalls_of
from duelbench.report.content.payoff import payoff_of
from duelbench.report.render import terminal


def printed(records):
    console = terminal.console_for(text := io.StringIO())
    console.width = 80
    terminal.print_results(console, records)
    return text.getvalue()


@pytest.mark.parametrize(
    ("mean", "std", "shown"),
    [
        (123.456, 4.321, "123 ± 4"), (123.456, 1.26, "123.5 ± 1.3"), (1234.5, 321, "1,200 ± 300"),
        (0.81234, 0.0312, "0.81 ± 0.03"), (50.123456, 1e-5, "50.12 ± 0.01"),
        (12.34, 45.6, "12 ± 46"),
    ],
)  # fmt: skip
def test_only_the_digits_that_the_spread_supports(mean, std, shown):
    timing = Timing(
        samples=9, latency_mean_ms=mean, latency_std_ms=std, latency_median_ms=1, tokens_per_s=1
    )
    assert digits.mean_and_std(timing) == shown


@pytest.mark.slow
def test_twelve_setups_fit_80_columns_whole():
    text = printed(results_for(f"{FOUR_SETUPS} dtype=float32,bfloat16,float16 batch=1,64"))
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("±") == 1 + 12 + 6 and text.count("oom") >= 6
    assert "…" not in text and "\x1b" not in text


def test_the_overall_speedup_is_geometric_and_says_what_it_left_out():
    table = {(1, "torch"): 10, (1, "tf"): 5, (2, "torch"): 1000, (2, "tf"): 2000}
    table |= {(3, "torch"): "oom", (3, "tf"): 1, (4, "torch"): 1, (4, "tf"): "crashed"}
    records = results_for(
        "framework=torch,tf batch=1,2,3,4",
        lambda cell: table[cell.workload.batch, cell.setup.framework],
        noise=0,
    )
    (overall,) = overalls_of(records)
    assert (overall.speedup.value, overall.workloads) == (pytest.approx(1), 2)
    assert overall.left_out == {"baseline oom": 1, "crashed": 1}
    assert (overall.mean_s, overall.baseline_mean_s) == pytest.approx((1.0025, 0.505))
    assert "Of 2 workloads, tf-graph wins 1, torch-eager wins 1." in answer.sentences(records)


@pytest.mark.slow
def test_beating_the_baseline_is_not_winning():
    ms = {"eager": 100, "torchscript": 50, "graph": 50.5, "xla": 80}
    records = results_for(FOUR_SETUPS, lambda cell: ms[cell.setup.mode])
    assert [record.verdict for record in records[1:]] == ["faster"] * 3
    assert [record.standing for record in records] == ["behind", "tie", "tie", "behind"]


@pytest.mark.slow
@pytest.mark.parametrize(("xla_ms", "calls"), [(60, "75"), (100, "unclear"), (120, "never")])
def test_compiling_pays_against_its_own_framework(xla_ms, calls):
    ms = {"eager": 500, "torchscript": 500, "graph": 100, "xla": xla_ms}
    records = results_for(FOUR_SETUPS, lambda cell: ms[cell.setup.mode], noise=0)
    payoff = payoff_of(records[-1], records)
    assert (payoff.against, payoff.calls) == ("tf-graph", calls)


@pytest.mark.slow
@pytest.mark.parametrize("race", ["model=gpt2,ctrl across=model", "batch=1,2 across=batch"])
def test_a_setup_that_was_checked_against_no_other_has_no_output_error(race):
    results = [replace(r, reference=r.label, output_error=0.0) for r in results_for(race)]
    assert [overall.output_error for overall in overalls_of(results)] == [None]
    checked = results_for("framework=torch,tf")
    assert [overall.output_error for overall in overalls_of(checked)] == [1e-6]


def drifting(**growth):
    """Each mode's calls grow by that share over 30 turns."""

    def calls(cell):
        return [10 * (1 + growth[cell.setup.mode] * turn / 29) for turn in range(30)]

    return results_for("framework=torch,tf batch=1,2,4", calls, noise=0.001)


@pytest.mark.slow
def test_drift_that_all_share_is_said_once_and_warns_no_cell():
    results = drifting(eager=0.5, graph=0.5)
    assert [result.warnings for result in results] == [()] * 6
    assert " ".join(printed(results).split()).count("drifted by up to 32%") == 1
    assert "drifted" not in printed(drifting(eager=0, graph=0))


def test_drift_in_a_speed_up_warns_its_cell():
    results = drifting(eager=0, graph=0.5)
    assert [len(result.warnings) for result in results] == [0, 1] * 3
    assert "Warning (3 cells): The speed-up drifted" in printed(results)


@pytest.mark.parametrize(("setups", "standing"), [(2, "winner"), (3, "winner"), (8, "tie")])
def test_a_winner_among_many_needs_more_evidence_than_one_of_two(setups, standing):
    def calls(cell):
        return [20 if cell.setup.replica else 10] * 6

    results = results_for(f"replica=range({setups})", calls)
    assert {result.verdict for result in results[1:]} == {"slower"}
    assert results[0].standing == standing
    assert ("torch-eager probably wins" in printed(results)) == (standing == "tie")

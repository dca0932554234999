"""``duelbench report``, in each format and with budgets."""

import csv
import io
import json
import math
from pathlib import Path

import pandas
import pytest
from place import scripted
from synthetic import FOUR_SETUPS, sweep_in

import duelbench
from duelbench.store.mlflow import runs

HOSTILE = "=<b>[red]x|y*$a$\x1b"


@pytest.mark.slow
def test_a_budget_names_the_best_throughput_inside_it(here):
    sweep_in("s", f"{FOUR_SETUPS} batch=1,2,4,8 seq_len=8,64,128", noise=0)

    def best(*budget):
        rows = json.loads(here("report", "s", "--format=json", *budget).out)
        return [(r["seq_len"], r["batch"], r["setup"]) for r in rows if r["best_in_budget"]]

    assert best("--max-latency=45ms") == [(8, 4, "tf-xla")]
    assert sorted(best("--max-memory=760MB")) == [
        (8, 8, "torch-torchscript"), (64, 4, "torch-torchscript"), (128, 2, "torch-torchscript"),
    ]  # fmt: skip
    assert here("report", "s", "--max-latency=0.045s").text.count("nothing fits") == 2


@pytest.mark.slow
@pytest.mark.charts
def test_a_budget_on_the_tail_passes_over_a_quick_median_and_over_an_unknown_p95(here):
    def latency(cell):  # the larger the batch, the better the throughput
        return {1: [3.0] * 200, 2: [4.0] * 180 + [8.7] * 20, 4: [4.5] * 199}[cell.workload.batch]

    sweep_in("s", "batch=1,2,4", latency, noise=0)

    def best(*budget):
        done = here("report", "s", "--format=json", *budget)
        return [row["batch"] for row in json.loads(done.out) if row["best_in_budget"]], done.err

    assert best("--max-latency=5ms")[0] == [4]
    assert best("--max-p95=9ms")[0] == [2]
    batches, notes = best("--max-latency=4.2ms")
    assert batches == [2] and "one call in 20 takes 8.70 ms or more" in notes
    for kind in ("table", "markdown", "html"):
        assert "8.70" in here("report", "s", "--format", kind).out
        text = here("report", "s", "--format", kind, "--max-p95=5ms").text
        assert "needs 200 samples" in text and "at batch 4 has more throughput" in text
        text = here("report", "s", "--format", kind, "--max-p95=2.999ms").text
        assert "nearest miss is torch-eager at batch 1, whose p95 is 3.00 ms" in text


def test_a_choice_is_tied_only_with_a_rival_that_also_fits(here):
    ms = {0: [10.0] * 200, 1: [10.1] * 180 + [30.0] * 20}
    sweep_in("s", "replica=0,1", lambda cell: ms[cell.setup.replica], noise=0)
    assert "(tied)" in here("report", "s", "--max-p95=50ms").out
    assert "(tied)" not in here("report", "s", "--max-p95=20ms").out


@pytest.mark.slow
def test_without_any_p95_nothing_fits_and_the_message_counts_the_samples(here):
    sweep_in("s", "batch=1,2")
    text = here("report", "s", "--max-p95=100s").text
    assert "nothing fits" in text and "p95 is unknown, with 10 of the 200 samples" in text


def test_the_nearest_miss_is_the_least_far_beyond_its_worst_limit(here):
    sweep_in("s", "batch=1,2", lambda cell: {1: 30, 2: 11}[cell.workload.batch], noise=0)
    text = here("report", "s", "--max-latency=10ms", "--max-memory=700MB").text
    assert "batch 2, whose median is 11.0 ms, and whose peak memory is 756 MB" in text


@pytest.mark.slow
@pytest.mark.charts
@pytest.mark.parametrize("kind", ["table", "markdown", "html"])
def test_the_best_throughput_is_named_without_a_budget(here, kind):
    sweep_in("s", "framework=torch,tf batch=1,8 seq_len=8", noise=0)
    text = here("report", "s", "--format", kind).text.replace("\\", "")
    assert "760 tokens/s (median), from torch-eager at batch 8 and length 8" in text


@pytest.mark.slow
def test_a_long_model_id_is_never_broken_in_the_terminal(here):
    name = "some-organisation/" + "very-long-model-name-" * 4 + "v2"
    grid = ["model=gpt2", f"model.name={name}", "env.A_LONG_VARIABLES_NAME=0,1", "batch=1,64"]
    sweep_in("s", grid)
    words = here("report", "s", "--max-latency=1s").out.split()
    assert {word.strip(":,") for word in words if "long-model" in word} == {name}
    assert {w.strip(":,.") for w in words if w.startswith("torch-eager-")} <= set(
        duelbench.load_results("s").setup
    )


@pytest.mark.slow
def test_folder_mlflow_and_dataframe_give_the_same_rows(here, monkeypatch):
    monkeypatch.setattr(runs, "_PAGE", 2)
    here(*scripted("replica=0,1", "seq_len=8,99"))
    (folder,) = here.sweeps()
    written = (folder / "results.csv").read_bytes().decode()
    assert here("report", "--format=csv").out == written
    assert here("report", "--filter", "metrics.batch = 1", "--format=csv").out == written
    frame = duelbench.load_results()
    assert frame.equals(duelbench.load_results(filter="", tracking_uri=here.uri))
    assert list(frame) == list(pandas.read_csv(folder / "results.csv"))
    assert list(frame.status) == ["ok", "ok", "too_long", "too_long"]
    assert frame.latency_mean_ms[1] == here.runs()[1].data.metrics["latency_mean_ms"]
    assert math.isnan(frame.latency_mean_ms[2]) and frame.seq_len.dtype == int


@pytest.mark.slow
@pytest.mark.charts
def test_the_summary_run_holds_the_report_and_is_no_cell(here):
    here(*scripted("batch=1,2"))
    here("resume")
    (summary,) = (run for run in here.all_runs() if "status" not in run.data.tags)
    assert "A call takes" in here.artifact(summary, "report.html")
    assert here.artifact(summary, "results.csv").count("scripted-eager") > 1
    assert "<svg" in here.artifact(summary, "charts/1-script-latency-by-batch.svg")


@pytest.mark.slow
@pytest.mark.charts
def test_users_text_stays_text(here):
    sweep_in("s", ["model=gpt2", f"model.name='{HOSTILE}'", "batch=1,2"])
    shown = {
        kind: here("report", "s", "--format", kind).out
        for kind in ("table", "html", "markdown", "csv", "json")
    }
    assert HOSTILE[:-1] in shown["table"] and "\x1b" not in shown["table"]
    assert "<b>" not in shown["html"] and "=&lt;b&gt;[red]" in shown["html"]
    assert r"=\<b\>\[red\]x\|y\*" in shown["markdown"]
    assert next(csv.DictReader(io.StringIO(shown["csv"])))["model"] == "'" + HOSTILE
    assert json.loads(shown["json"])[0]["model"] == HOSTILE


@pytest.mark.charts
def test_a_damaged_result_is_named_and_the_rest_reported(here):
    sweep = sweep_in("s", "batch=1,2 replica=0,1")
    (path := sweep.folder_of(sweep.plan.cells) / "torch-eager-r1" / "result.json").write_text(
        '{"format": 1, "na'
    )
    done = here("report", "s")
    assert str(path) in done.err and done.out.count("±") == 1 + 3
    assert "1 of 4 cells have no result" in Path("s/report.html").read_text()


@pytest.mark.charts
@pytest.mark.parametrize("kind", ["table", "html", "markdown", "csv", "json"])
def test_a_sweep_in_which_nothing_ran_is_still_reported(here, kind):
    sweep_in("s", "replica=0,1", lambda cell: "unavailable")
    here("report", "s", "--format", kind, "--output", "out")
    assert "unavailable" in Path("out").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere is no sweep"),
        (["--format=pdf"], "invalid choice"),
        (["--max-latency=soon"], "--max-latency soon is not valid"),
        (["--max-p95=-1ms"], "--max-p95 -1ms is not valid"),
        (["--max-memory=0"], "--max-memory 0 is not valid"),
        (["s", "--filter=x"], "not both"),
        (["batch=2"], "takes only mlflow."),
    ],
)
def test_bad_input(here, arguments, message):
    assert message in here("report", *arguments, code=2).err

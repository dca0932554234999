"""Races between workloads, and another baseline for stored samples."""

import json
import shutil
from pathlib import Path

import pytest
from place import scripted
from synthetic import FOUR_SETUPS, results_for, sweep_in

import duelbench
from duelbench.config.planning import plan_sweep
from duelbench.core.cells import heats_of
from duelbench.errors import BadInput
from duelbench.report.content import answer

pytestmark = pytest.mark.usefixtures("offline")


def races(command):
    heats = heats_of(plan_sweep(command.split()).plan.cells)
    return [[[cell.label for cell in race] for race in heat] for heat in heats]


@pytest.mark.slow
def test_models_take_turns_and_outputs_are_checked_within_each(here, tmp_path):
    grid = "model.name=1,5", "accelerator=none,xla", "across=model"
    own = "+model.config.scale=${model.name}", "baseline.model=5"
    done = here(*scripted(*grid, *own, "batch=1,2", diary=tmp_path / "diary", call_ms=10))
    tags = [run.data.tags for run in here.runs()]
    assert here.statuses() == ["ok"] * 8 and {t["paired"] for t in tags} == {"true"}
    assert [t["contender"].partition("@")[2] for t in tags[:4]] == ["5", "1", "1", "5"]
    assert {t["baseline"] for t in tags} == {tags[0]["contender"]}
    assert all(t["reference"][-1] == t["contender"][-1] for t in tags)
    assert all("speedup_low" in run.data.metrics for run in here.runs()[1:4])
    workers = [line.split()[1] for line in (tmp_path / "diary").read_text().splitlines()]
    assert len(set(workers)) == 4 and done.out.count("ms per call") == 1


@pytest.mark.slow
def test_batches_are_compared_per_item_and_stay_so_through_resume_and_rerun(here):
    here(*scripted("batch=1,8", "seq_len=8,16", "across=batch", call_ms=30))
    shutil.rmtree(here.results()[-1].parents[1])
    assert "2 of 4 cells" in here("resume", "--trust").err
    done = here("rerun", "--filter", "metrics.seq_len = 8", "--trust")
    for run in here.runs()[1::2]:
        assert run.data.tags["speedup_basis"] == "time per item"
        assert (run.data.tags["verdict"], run.data.tags["standing"]) == ("faster", "winner")
        assert run.data.metrics["latency_median_ms"] >= 30  # still per call
    assert len(here.runs()) == 6 and "faster per item" in done.out


@pytest.mark.slow
def test_a_cell_that_cannot_run_costs_a_jobs_race_only_itself(here):
    here(*scripted("batch=1,2,3", "across=batch", "hydra/launcher=joblib", fault="allocate"))
    assert here.statuses() == ["ok", "oom", "ok"] and here.runs()[2].data.tags["paired"] == "true"


def test_the_speedups_are_the_true_ratios():
    ms = {"gpt2": 100, "distilgpt2": 50}
    results = results_for(
        "model=gpt2,distilgpt2 batch=1,4 across=model,batch",
        lambda cell: ms[cell.workload.model] * cell.workload.batch**0.5,
        noise=0,
    )
    assert [result.speedup.value for result in results] == pytest.approx([1, 2, 2, 4])
    assert [result.standing for result in results] == ["behind"] * 3 + ["winner"]
    assert (
        "4.00x faster than torch-eager@gpt2@batch1 (median time per item"
        in answer.sentences(results)[0]
    )


@pytest.mark.slow
def test_across_groups_cells_and_leaves_their_ids_alone():
    assert races("model=gpt2,ctrl batch=1,2 across=model baseline=ctrl") == [
        [["torch-eager@ctrl", "torch-eager@gpt2"]] * 2
    ]
    assert races("model=gpt2,ctrl batch=1,2 across=[batch] baseline.batch=2") == [
        [["torch-eager@batch2", "torch-eager@batch1"]]
    ] * 2  # fmt: skip
    (((first, second),),) = races("checkpoint=a/same,b/same across=checkpoint baseline=b/same")
    assert first != second and first.startswith("torch-eager@same-")
    plain, raced = (plan_sweep(["batch=1,2", *more]).plan.cells for more in ([], ["across=batch"]))
    assert [cell.id for cell in plain] == [cell.id for cell in raced]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("across=seq_len", "Choose from: batch, model"),
        ("across=model", "nothing to race"),
        ("checkpoint=null,a/b across=model", "such as weights"),
        ("model=gpt2,ctrl baseline.model=ctrl", "Add across=model"),
        ("model=gpt2,ctrl across=model baseline.model=xlm", "matches no setup"),
    ],
)
def test_bad_input(command, message):
    with pytest.raises(BadInput, match=message):
        races(command)


@pytest.mark.charts
@pytest.mark.parametrize("kind", ["table", "html", "markdown"])
def test_every_report_holds_all_the_cells_of_a_race(here, kind):
    sweep_in("s", "model=gpt2,ctrl batch=1,2 seq_len=8,1024 framework=torch,tf across=model,batch")
    shown = here("report", "s", "--format", kind, "--max-latency=1s").text
    assert "gpt2 vs ctrl" in shown and shown.count("per item") >= 10 and "_long" in shown


@pytest.mark.slow
def test_another_baseline_gives_what_a_sweep_with_that_baseline_would(here):
    def latency(cell):
        return {"eager": 100, "torchscript": 80, "graph": 50, "xla": 200}[cell.setup.mode]

    sweep_in("s", f"{FOUR_SETUPS} batch=1,2 measure.processes=3", latency, offset=0.001)
    here("report", "s")
    files = {path: path.read_bytes() for path in Path("s").rglob("*") if path.is_file()}
    cells = duelbench.load_results("s", baseline="tf-graph")
    assert list(cells.speedup) == pytest.approx([0.5, 0.625, 1, 0.25] * 2, rel=0.05)
    assert list(cells.verdict[:4]) == ["slower", "slower", "baseline", "slower"]
    assert set(cells.baseline) == {"tf-graph"} and cells.speedup_low.count() == 6
    assert "than tf-graph" in here("report", "s", "--baseline", "TF-graph").text
    assert files == {path: path.read_bytes() for path in Path("s").rglob("*") if path.is_file()}
    assert "Did you mean tf-xla?" in here("report", "s", "--baseline=xla", code=2).err


@pytest.mark.slow
def test_analysis_of_the_stored_samples_gives_the_stored_result_again(here):
    here(*scripted("batch=1,2", "replica=0,1", "across=batch"))
    stored = here("report", "--format=json").out
    same = "--format=json", "--baseline=scripted-eager@batch1"
    assert here("report", *same).out == stored
    assert json.loads(here("report", "--filter=metrics.oom = 0", *same).out) == json.loads(stored)


def test_a_failed_baseline_can_be_replaced_and_damaged_samples_are_not_used(here):
    sweep_in("s", "replica=0,1,2", lambda cell: 10 if cell.setup.replica else "oom")
    assert "No speed-up" in here("report", "s").text
    text = here("report", "s", "--baseline=torch-eager-r1").text
    assert "No speed-up" not in text and "(median times over 1 workload" in text
    (path,) = Path("s").glob("results/*/*-r2/samples.csv")
    path.write_text(path.read_text()[:60])
    done = here("report", "s", "--baseline=torch-eager-r1")
    assert "samples.csv is damaged" in done.err and "r2" not in done.out

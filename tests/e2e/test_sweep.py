"""Whole sweeps on scripted workers: real processes, files and MLflow store."""

import csv
import itertools
import json
import shutil
import statistics
import subprocess
import sys

import pytest
import yaml
from place import PRESETS, scripted

from duelbench.core.formats import FORMAT
from duelbench.measure.host import machine


@pytest.mark.slow
def test_a_cells_run_has_the_fixed_names_and_agrees_with_its_samples(here):
    script = {"call_ms": 40, "call_ms_xla": 4, "load_ms": 500, "prepare_ms": 400}
    done = here("-m", *scripted("accelerator=none,xla", "batch=2", "measure.samples=12", **script))
    baseline, rival = here.runs()
    assert rival.data.params.items() >= {
        "framework": "scripted", "accelerator": "xla", "mode": "xla", "device": "cpu",
        "model": "script", "batch": "2", "seq_len": "8", "weights": "random", "seed": "0",
        "task": "forward", "dtype": "float32", "autograd": "false", "replica": "0",
        "python": sys.executable, "threads": str(machine.usable_cores()),
    }.items()  # fmt: skip
    assert rival.data.params["memory_limit"].endswith("MB")
    metrics, tags = rival.data.metrics, rival.data.tags
    rows = list(csv.DictReader(here.artifact(rival, "samples.csv").splitlines()))
    latencies = [float(row["latency_ms"]) for row in rows]
    assert [(row["process"], row["turn"]) for row in rows] == [("0", str(n)) for n in range(12)]
    assert metrics["latency_mean_ms"] == pytest.approx(statistics.mean(latencies))
    assert metrics["latency_std_ms"] == pytest.approx(statistics.stdev(latencies), abs=1e-5)
    assert metrics["tokens_per_s"] == pytest.approx(16_000 / statistics.median(latencies))
    assert (metrics["oom"], metrics["batch"], metrics["seq_len"], metrics["samples"]) == (
        0,
        2,
        8,
        12,
    )
    assert metrics["load_s"] >= 0.5 and metrics["prepare_s"] >= 0.4 > max(latencies) / 1000
    assert 1 < metrics["speedup_low"] <= metrics["speedup"] <= metrics["speedup_high"]
    assert (tags["verdict"], tags["paired"], tags["standing"]) == ("faster", "true", "winner")
    assert (tags["baseline"], baseline.data.tags["verdict"]) == ("scripted-eager", "baseline")
    assert "mlflow.parentRunId" not in tags and "peak_device_memory_mb" not in metrics
    assert yaml.safe_load(here.artifact(rival, "config.yaml"))["accelerator"] == {"name": "xla"}
    assert [json.loads(path.read_text())["format"] for path in here.results()] == [FORMAT, FORMAT]
    assert "[2/2]" in done.err and "x faster than scripted-eager" in done.text


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_plain_lines_give_the_time_left_once_per_workload_while_work_remains(here, processes):
    done = here(*scripted("replica=0,1", "batch=1,2", f"measure.processes={processes}"))
    lines = [line for line in done.err.splitlines() if line.startswith("[")]
    assert [" left)" in line for line in lines] == [False, True, False, False]


@pytest.mark.slow
def test_a_shape_beyond_the_limit_is_not_run(here):
    here(*scripted("seq_len=64,65", "batch=2", "accelerator=none,xla", fault="segfault"), code=1)
    assert here.statuses() == ["crashed", "crashed", "too_long", "too_long"]
    assert here.runs()[-1].data.metrics == {"oom": 0, "batch": 2, "seq_len": 65, "position": 4}
    assert here.runs()[-1].info.run_name.startswith("4 too_long 2x65")


@pytest.mark.slow
def test_workers_stay_resident_and_never_run_at_once(here, tmp_path):
    here(*scripted("replica=0,1,2", "batch=1,2", diary=tmp_path / "diary"))
    calls = [line.split() for line in (tmp_path / "diary").read_text().splitlines()]
    assert len({worker for _, worker, _, _ in calls}) == 3
    assert all(float(a[3]) <= float(b[2]) for a, b in itertools.pairwise(calls))
    assert sum(a[1] != b[1] for a, b in itertools.pairwise(calls)) > 30


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "workers"), [("processes=3", 6), ("isolate=true", 4)])
def test_fresh_processes(here, tmp_path, setting, workers):
    (pids := tmp_path / "pids").mkdir()
    here(*scripted("replica=0,1", "batch=1,2", f"measure.{setting}", pids=pids))
    assert len(list(pids.iterdir())) == workers
    tags, metrics = here.runs()[1].data.tags, here.runs()[1].data.metrics
    sets = 3 if "processes" in setting else 1
    assert (metrics["samples"], len(json.loads(tags["process_speedups"]))) == (8 * sets, sets)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1.001, "nan"])
def test_another_answer_is_no_race(here, scale):
    here(*scripted("accelerator=none,xla,compile", scale_xla=scale, call_ms_xla=0.1), code=1)
    _, wrong, right = here.runs()
    assert here.statuses() == ["ok", "mismatch", "ok"]
    assert not {"latency_mean_ms", "speedup"} & wrong.data.metrics.keys()
    assert "verdict" not in wrong.data.tags and wrong.info.status == "FAILED"
    assert right.data.metrics["output_error"] == 0


@pytest.mark.slow
def test_without_a_plain_setup_the_baselines_plain_variant_is_the_reference(here):
    here(*scripted("accelerator=xla,compile", scale_xla=2), code=1)
    assert here.statuses() == ["mismatch", "ok"]
    assert here.runs()[0].data.metrics["output_error"] == pytest.approx(1)
    assert here.runs()[1].data.tags["reference"] == "scripted-eager"


@pytest.mark.slow
def test_when_baseline_and_reference_fail_the_others_keep_their_latency(here):
    done = here(*scripted("accelerator=none,xla", "batch=2", fault_eager="bad_shape"), code=1)
    rival = here.runs()[1].data
    assert rival.metrics["latency_mean_ms"] >= 2
    assert not {"speedup", "output_error"} & rival.metrics.keys()
    assert "Outputs were not checked" in done.text and "No speed-up" in rival.tags["warnings"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "status"),
    [({"refuses_graph": True}, "unsupported"), ({"scale_graph": "nan"}, "mismatch")],
)
@pytest.mark.parametrize("others", ["none,xla", "xla,compile"], ids=["listed", "its plain variant"])
def test_a_reference_that_cannot_run_gives_way_to_the_next(here, first, status, others):
    (presets := here.folder / "own" / "framework").mkdir(parents=True)
    modes = {"none": "graph", "xla": "graph", "compile": "graph"}
    (presets / "limited.yaml").write_text(
        json.dumps({"name": "limited", "_target_": "scripted.Forked", "modes": modes})
    )
    shutil.copy(PRESETS / "scripted.py", presets.parent)
    grid = "framework=limited,scripted", f"accelerator={others}"
    here("--config-dir", "own", *scripted(*grid, scale_xla=2, **first), code=1)
    tags = {run.data.tags["setup"]: run.data.tags for run in here.runs()}
    assert {one["status"] for label, one in tags.items() if "limited" in label} == {status}
    wrong = tags.pop("scripted-xla")
    assert wrong["status"] == "mismatch" and "from scripted-eager's" in wrong["reason"]
    (right,) = (one for label, one in tags.items() if "scripted" in label)
    assert (right["status"], right["reference"]) == ("ok", "scripted-eager")


@pytest.mark.slow
def test_too_many_threads_and_a_busy_machine_are_warned_of(here):
    spinners = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"])
        for _ in range(machine.usable_cores() // 4 + 1)
    ]
    try:
        done = here(*scripted("threads=999", call_ms=150))
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    assert here.runs()[0].data.tags["contended"] == "true"
    assert "Stop them" in done.text and f"Use threads={machine.usable_cores()}" in done.text


@pytest.mark.slow
def test_a_missing_package_is_unavailable_and_names_the_cure(here, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    here("model=tiny-bert", f"python={tmp_path}/bare", code=1)
    tags = here.runs()[0].data.tags
    assert tags["status"] == "unavailable" and "extra [torch]" in tags["reason"]


@pytest.mark.slow
def test_a_dry_run_counts_and_measures_nothing(here):
    done = here("--dry-run", "model=gpt2,roberta-base", "shape=study", "framework=torch,tf")
    assert "would have 96 cells. 8 would be skipped" in done.out
    assert not here.sweeps() and not here.all_runs()


@pytest.mark.slow
def test_a_named_folder_is_never_reused_or_sidestepped(here):
    here(*scripted("hydra.sweep.dir=new"))
    assert "holds a sweep" in here(*scripted("hydra.sweep.dir=new"), code=2).err


@pytest.mark.slow
def test_a_password_is_neither_shown_nor_stored(here, server):
    uri = server.uri.replace("//", "//me:s3cret@")
    done = here(*scripted(f"mlflow.tracking_uri={uri}", "mlflow.experiment=secretive"))
    stored = [path.read_text() for path in here.sweeps()[0].rglob("*") if path.is_file()]
    assert "s3cret" not in done.text + "".join(stored) + str(here.all_runs(server.uri))
    assert "password" in here("resume", code=2).err


@pytest.mark.slow
def test_a_sweep_that_measured_nothing_says_so_last(here):
    assert (
        here(*scripted("seq_len=65,66")).out.splitlines()[-1] == "Nothing was measured: 2 too_long."
    )
    assert "Nothing" not in here(*scripted("seq_len=64,65")).out

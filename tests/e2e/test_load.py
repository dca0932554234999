"""``instances`` and ``rate`` in a sweep, and a tune for capacity, from end to end."""

import csv
import io
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
import tiny_heads
import tiny_media
import tiny_odd
from own_code import NET, OWN
from place import is_alive, scripted, wait_until
from scripts import command, expected, handed_over, imported
from tiny_odd import TEXTS

from duelbench.config.planning import plan_sweep
from duelbench.measure.host import machine
from duelbench.measure.measuring import measure
from duelbench.stats.analysis import results_of
from duelbench.store.mlflow.connection import MlflowClient
from duelbench.tuning import sizes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux" or machine.usable_cores() < 2, reason="two cores"),
]
TWO = ("instances=2", "threads=1")


def samples_of(here, run):
    rows = csv.DictReader(io.StringIO(here.artifact(run, "samples.csv")))
    return [{name: float(value) for name, value in row.items()} for row in rows]


def test_instances_run_at_once_on_their_own_cores_and_count_together(here, tmp_path):
    (cores := tmp_path / "cores").mkdir()
    done = here(*scripted("instances=1,2", "threads=1", call_ms=40, model_mb=200, cores=cores))
    one, two = here.runs()
    assert (two.data.params["instances"], two.data.tags["setup"]) == ("2", "scripted-eager-t1-i2")
    pinned = [own for file in cores.iterdir() if len(own := json.loads(file.read_text())) == 1]
    assert len(pinned) == 2 and pinned[0] != pinned[1]
    assert two.data.metrics["speedup"] > 1.3 and "faster per item" in done.text
    assert two.data.metrics["tokens_per_s"] > 1.3 * one.data.metrics["tokens_per_s"]
    assert 200 < two.data.metrics["peak_memory_mb"] - one.data.metrics["peak_memory_mb"] < 260
    assert [call["instance"] for call in samples_of(here, two)].count(1) == 8


def test_memory_limit_is_for_all_instances_together(here):
    here(*scripted("instances=1,2", "threads=1", "memory_limit=400MB", model_mb=200))
    assert here.statuses() == ["ok", "oom"]
    assert "for 2 instances is past memory_limit" in here.runs()[1].data.tags["reason"]


@pytest.mark.parametrize("load", [[], ["rate=50"]])
@pytest.mark.parametrize(
    ("script", "status"),
    [
        ({"last_instance": "{scale:2}"}, "mismatch"),
        ({"last_instance": "{fault:kill,at_call:4,at_batch:1}"}, "crashed"),
        ({"last_instance": "{roams:true}"}, "error"),
    ],
)
def test_a_fault_of_any_instance_fails_its_cell_and_no_other(here, script, status, load):
    here(*scripted("instances=1,2", "threads=1", "measure.samples=30", *load, **script), code=1)
    assert here.statuses() == ["ok", status]
    if status == "mismatch":
        assert here.runs()[1].data.metrics["output_error"] > 0.1


def test_setups_get_the_same_arrivals_and_one_that_cannot_keep_up_gets_no_percentile(here):
    keys = ["accelerator=none,xla", "instances=1,2", "threads=1", "rate=400"]
    done = here(*scripted(*keys, "measure.samples=1500", call_ms=0.1, call_ms_xla=8))
    runs = {run.data.tags["setup"]: run for run in here.runs()}
    gaps = []
    for label in ("scripted-eager-t1", "scripted-eager-t1-i2"):
        metrics, requests = runs[label].data.metrics, samples_of(here, runs[label])
        assert len(requests) == 1500 and all(0 <= r["late_ms"] <= r["wait_ms"] for r in requests)
        assert (
            metrics["latency_median_ms"] < metrics["response_p50_ms"] < metrics["response_p99_ms"]
        )
        assert metrics["lateness_p99_ms"] > 0 and metrics["capacity_per_s"] > 400
        arrived = [r["started_s"] - r["wait_ms"] / 1000 for r in requests if r["turn"] == 1]
        gaps.append([at - arrived[0] for at in arrived])
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-6) and len(gaps[0]) == 250
    assert {request["instance"] for request in requests} == {0, 1}
    slow = runs["scripted-xla-t1-i2"]
    assert (slow.data.tags["status"], slow.info.status) == ("overloaded", "FINISHED")
    assert slow.data.metrics["capacity_per_s"] < 250
    assert not [name for name in slow.data.metrics if name.startswith("response")]
    assert "queue keeps growing" in done.text and "The network is left out" in done.text
    for form in ("html", "markdown"):
        assert "At 400 requests a second" in here("report", f"--format={form}").out
    done = here("rerun", slow.info.run_id, "rate=20", "measure.samples=10", "--trust")
    assert "Too few requests for a p99: scripted-xla-t1-i2." in done.text
    assert "It needs measure.samples=1500 or more" in here.runs()[-1].data.tags["warnings"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("instances=4000", "needs 4000 cores"),
        ("instances=2 threads=4000 --dry-run", "needs 8000 cores"),
        ("instances=0", "1 or more"),
        ("rate=0", "requests in a second"),
        ("rate=30/s", "without a unit"),
        ("rate=5 task=generate model=gpt2", "rate is for task=forward or task=predict"),
        ("instances=2 task=train", "instances is for task=forward or task=predict"),
        ("rate=5 measure.until=verdict", "does not go with measure.until"),
        ("rate=5 measure.precision=5%", "does not go with measure.precision"),
        ("rate=5 batch=1,2 across=batch", "not the same work"),
        ("rate=5 task=predict data=sample padding=sorted", "no padding=sorted"),
        ("tune checkpoint=a/b --goal capacity", "needs a limit"),
        ("tune checkpoint=a/b --goal latency --rate 3", "are for --goal capacity"),
        ("tune checkpoint=a/b rate=3", "it finds the rates itself"),
        ("tune checkpoint=a/b instances=2", "make no call quicker"),
        ("tune checkpoint=a/b instances=4000 --max-p99 1s --dry-run", "needs 4000 cores"),
        ("tune checkpoint=a/b task=generate --max-p99 1s", "is for task=predict"),
    ],
)
def test_what_cannot_be_applied_is_refused(here, offline, keys, cause):
    assert cause in here(*keys.split(), code=2).text and not here.sweeps()


@pytest.mark.parametrize(
    ("keys", "seconds"), [("", 10), ("rate=5", 60), ("rate=5 measure.max_seconds=10", 10)]
)
def test_requests_arrive_for_a_minute_unless_a_time_is_given(keys, seconds):
    assert plan_sweep(keys.split()).plan.settings.measure.max_seconds == seconds


def served(tmp_path, *keys):
    quick = ["rate=10", "measure.samples=12", "measure.warmup=0", "threads=1"]
    plan = plan_sweep([*keys, *quick, f"lock_dir={tmp_path}"]).plan
    (race,) = measure(plan.cells, plan.settings)
    results = results_of(race, plan.settings)
    assert {result.status for result in results} <= {"ok", "overloaded"}, race[-1].reason
    assert all(result.capacity_per_s for result in results)
    return results


@pytest.mark.parametrize(
    "setup", ["torch", "tf accelerator=xla", "ort dtype=int8", "openvino", "jax", "keras"]
)
def test_every_framework_serves_requests_in_two_instances(tmp_path, setup):
    keys = ["model=tiny-bert", "seq_len=8"]
    if setup not in ("jax", "keras"):
        keys = [f"checkpoint={tiny_heads.home()}/classifier", "task=predict", "data=sample"]
        keys += ["time_rows=4"] if setup == "torch" else []
    (result,) = served(tmp_path, *keys, *f"framework={setup}".split(), "instances=2")
    assert result.timed_rows == {"torch": 4, "jax": None, "keras": None}.get(setup, 12)


@pytest.mark.parametrize(("name", "task"), [("vit", "forward"), ("ctc", "predict")])
def test_requests_may_be_batches_of_images_or_clips(tmp_path, name, task):
    home = tiny_media.home()
    keys = [f"checkpoint={home / name}", f"data={home / tiny_media.KINDS[name][1]}"]
    (result,) = served(tmp_path, *keys, f"task={task}", "batch=2")
    assert result.timed_rows > 2


def test_the_users_own_module_serves_requests_in_two_instances(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    assert served(tmp_path, *OWN, f"module_dir={tmp_path}", "instances=2")[0].instances == 2


# The handed-over script


@pytest.fixture
def embedders():
    keys = ["framework=ort", "batch=4", "instances=2"]
    return handed_over("matryoshka", "texts", *keys)


def test_instances_print_the_makers_answers_in_order_and_stop_at_a_bad_line(embedders):
    done = command(embedders, [*map(json.dumps, TEXTS * 3), "[1]"], "--json", "--prompt=query")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["line"] for line in lines] == list(range(1, 73))
    for line, vector in zip(lines, expected("embeddings")["query"] * 3, strict=True):
        assert line["embedding"] == pytest.approx(vector, abs=1e-4)
    assert done.returncode == 1 and "Error: line 73:" in done.stderr


def test_many_threads_get_their_own_answers_and_a_forked_child_gets_none(embedders):
    code = f"""
 from concurrent.futures import ThreadPoolExecutor
 import sys
 found = list(ThreadPoolExecutor(8).map(lambda t: predict.predict([t], "query")[0], {TEXTS!r}))
 try: predict.predict([None])
 except TypeError as error: refusal = str(error)
 if not os.fork():
  try: predict.predict(["ba"])
  except RuntimeError: os._exit(7)
 return found, refusal, os.wait()[1] >> 8, "transformers" in sys.modules"""
    found, refusal, childs_code, has_libraries = imported(embedders, code)
    for answer, vector in zip(found, expected("embeddings")["query"], strict=True):
        assert answer["embedding"] == pytest.approx(vector, abs=1e-4)
    assert ("must be text" in refusal, childs_code, has_libraries) == (True, 7, False)


@pytest.mark.parametrize("killed", ["script", "instance"])
def test_the_script_pins_its_instances_and_none_outlives_it_or_is_missed(embedders, killed):
    words = [sys.executable, embedders / "predict.py", "/dev/stdin"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, **pipes) as process:
        process.stdin.write(b"ba de\n" * 4)
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["line"] == 1  # before its input has ended
        instances = psutil.Process(process.pid).children()
        first, second = (os.sched_getaffinity(one.pid) for one in instances)
        assert len(first) == len(second) == 1 and first != second
        os.kill(process.pid if killed == "script" else instances[0].pid, signal.SIGKILL)
        errors = process.communicate(b"ba de\n" * 40 if killed == "instance" else None)[1]
    assert killed == "script" or (process.returncode and b"an instance has ended" in errors)
    wait_until(lambda: not any(is_alive(one.pid) for one in instances))


def test_the_script_refuses_a_machine_with_too_few_cores(embedders):
    core = str(min(os.sched_getaffinity(0)))
    words = ["taskset", "-c", core, sys.executable, embedders / "predict.py", "/dev/null"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 1 and "2 instances need 2 cores, and 1 are usable" in done.stderr


@pytest.mark.charts
def test_a_tune_for_capacity_confirms_a_rate_and_its_logged_model_runs_as_many_instances(
    here, monkeypatch
):
    monkeypatch.setattr(sizes, "_COMPARING_S", 1)
    monkeypatch.setattr(sizes, "_CONFIRMING_LOAD_S", 1)
    monkeypatch.setattr(sizes, "_CHEAP_CONFIRMING_S", 1)
    monkeypatch.setattr("duelbench.stats.capacity.MOST_UTILISATION", 0.3)  # beside other tests
    keys = [*tiny_odd.keys("matryoshka"), "framework=ort", "dtype=float32", "options.fusions=true"]
    flags = "--max-p99 5s --rate 100000 --price-per-hour 2EUR --minutes 30 --output deploy"
    done = here("tune", *keys, *TWO, *flags.split())
    decision = json.loads((here.folder / "deploy/decision.json").read_text())
    assert decision["instances"] == 2 and decision["wishes"]["goal"] == "capacity"
    assert decision["machines"] == -(-100_000 // decision["capacity_per_s"])
    assert f"{decision['machines']:,} for 100000 requests a second" in done.text
    runs = {run.info.run_id: run.data for run in here.runs()}
    loads = [load for load in decision["capacity"]["loads"] if load["p99_ms"]]
    assert decision["capacity_per_s"] <= max(load["rate_per_s"] for load in loads)
    for load in loads:
        run = runs[load["run_id"]]
        assert (run.tags["tune.stage"], run.tags["tune.outcome"]) == ("load", "picked")
        assert run.metrics["response_p99_ms"] == load["p99_ms"]
    assert "without the network" in (here.folder / "deploy/README.md").read_text()
    assert "p99, ms</text>" in here("report", "--format=html").out

    model = MlflowClient(here.uri).get_logged_model(decision["model_uri"].removeprefix("models:/"))
    program = (
        "import mlflow.pyfunc, pandas, psutil;"
        f"model = mlflow.pyfunc.load_model({model.artifact_location!r});"
        "found = model.predict(pandas.DataFrame({'text': ['ba', 'de', 'ku']}));"
        "print(len(found), len(psutil.Process().children()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"3", b"2"]

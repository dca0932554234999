"""``duelbench tune`` from end to end, on a tiny classifier."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import replace

import pytest
import shared
import tiny_heads
from place import Place, free_port, wait_until

import duelbench
from duelbench.measure.building import Built
from duelbench.measure.workers.process import Failure, OutOfTime
from duelbench.measure.workers.worker import Worker
from duelbench.store.mlflow.connection import MlflowClient
from duelbench.tuning import candidates, delivering
from duelbench.tuning.bench import WorkersBench
from duelbench.tuning.search import Search

_chance = random.Random(1)
TEXTS = [" ".join(_chance.choices(tiny_heads.WORDS, k=_chance.randint(4, 20))) for _ in range(200)]


@pytest.fixture(scope="module")
def home():
    return tiny_heads.home()


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    (file := tmp_path_factory.mktemp("data") / "rows.txt").write_text("\n".join(TEXTS))
    return file


@pytest.fixture
def tuned(home, rows, empty_store):
    """A project after one real ``tune``, which the tests have to themselves in turn."""

    def tune_in(folder):
        shutil.copy(empty_store, folder)
        keys = [f"checkpoint={home}/classifier", f"data={rows}", "framework=ort"]
        keys += ["dtype=float32,int8", "options.fusions=true", "threads=1", "mlflow.tags.team=a"]
        keys += ["options.recipe=plain"]
        # Minutes enough that no limit is reached, however busy the machine is.
        flags = (
            "--minutes 30 --min-agreement 70% --max-p95 5s --price-per-hour 2EUR --output deploy"
        )
        output, _ = (process := Place(folder).start("tune", *keys, *flags.split())).communicate()
        assert process.returncode == 0, output
        (folder / "output.txt").write_text(output)

    place = Place(shared.folder("tuned", tune_in))
    place.output = " ".join((place.folder / "output.txt").read_text().split())
    place.decision = json.loads((place.folder / "deploy/decision.json").read_text())
    with shared.alone_with("tuned"):
        yield place


@pytest.mark.slow
def test_the_decision_holds_the_figures_of_the_confirming_run_and_of_no_other(tuned):
    decision, runs = tuned.decision, tuned.runs()
    (run,) = (run for run in runs if run.info.run_id == decision["run_id"])
    assert (run.data.tags["tune.stage"], run.data.tags["team"]) == ("confirm", "a")
    assert f"{run.info.run_id} batch 1 {decision['setup']}" in tuned.output
    assert (decision["setup"], decision["batch"]) == (run.data.tags["setup"], 1)
    for name in ("speedup", "agreement", "agreement_low", "latency_p95_ms", "model_size_mb"):
        assert decision[name] == pytest.approx(run.data.metrics.get(name))
    assert decision["verified_against"] == run.data.tags["verified_against"] != "nothing"
    assert decision["latency_p95_ms"] < decision["latency_p95_high_ms"] <= 5000
    assert decision["timed_rows"] == run.data.metrics["timed_rows"] >= 48
    search = [run for run in runs if run.data.tags["tune.stage"] == "search"]
    everyone = {decision["setup"], *(one["setup"] for one in decision["others"] if one["why"])}
    assert everyone == {run.data.tags["setup"] for run in search} and len(everyone) == 3
    assert (decision["output"], decision["undecided"]) == ("deploy", None)
    outcomes = {r.data.tags["setup"]: r.data.tags["tune.outcome"] for r in search}
    assert outcomes[decision["setup"]] == "picked" and len(outcomes) == 3
    assert f"Deploy {decision['in_words']}, with 1 thread" in tuned.output
    assert (
        f"Keys {decision['keys']} " in tuned.output and "options.fusions=true" in decision["keys"]
    )
    is_proven_faster = decision["speedup_low"] > 1 + float(run.data.params["measure.margin"])
    assert "profiled" in run.data.tags and not any("profiled" in one.data.tags for one in search)
    assert ("the pick" in (decision["why_faster"] or "")) == is_proven_faster
    assert "The runner-up is" in tuned.output and " EUR (" in tuned.output
    assert decision["minutes_to_settle"] is None and decision["spent_s"]["building"] > 0


@pytest.mark.slow
@pytest.mark.charts
def test_its_sweeps_are_ordinary_ones_and_the_last_opens_on_the_decision(
    tuned, monkeypatch, capsys
):
    monkeypatch.chdir(tuned.folder)
    here, run_id = Place(tuned.folder, capsys), tuned.decision["run_id"]
    assert "with 1 thread, batch 1." in here("report").text
    assert "0 of " in here("resume").err
    for source in ([], [run_id]):
        body = here("report", *source, "--format=html").out.partition("<body>")[2]
        assert (
            body.index("with 1 thread, batch 1.") < body.index("agreement, %") < body.index("<nav>")
        )
        assert 'href="../../../../deploy/"' in body and tuned.decision["model_link"] in body
    assert "would have 1 cell" in here("rerun", run_id, "--dry-run").out
    assert len(tuned.all_runs()) == len(tuned.runs()) + len(
        tuned.decision["races"]
    )  # their summaries
    assert "a tune that is settled" in here("resume", "--minutes", "2", code=2).text


@pytest.mark.slow
def test_mlflow_serves_the_winner_after_the_project_has_moved(tuned, tmp_path):
    moved = Place(shutil.copytree(tuned.folder, tmp_path / "moved"))
    subprocess.run([sys.executable, "-m", "duelbench", "resume"], cwd=moved.folder, check=True)
    uri, port = tuned.decision["model_uri"], free_port()
    logged = MlflowClient(moved.uri).get_logged_model(uri.removeprefix("models:/"))
    assert str(moved.folder) in logged.artifact_location
    command = f"mlflow models serve -m {uri} -h 127.0.0.1 -p {port} --env-manager local".split()
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    variables = os.environ | {"MLFLOW_TRACKING_URI": moved.uri, "PATH": path}
    server = subprocess.Popen(command, cwd=tmp_path, env=variables, process_group=0)

    def ask(texts):
        body = json.dumps({"dataframe_records": [{"text": text} for text in texts]}).encode()
        address, kind = f"http://127.0.0.1:{port}/invocations", {"Content-Type": "application/json"}
        return json.load(urllib.request.urlopen(urllib.request.Request(address, body, kind)))

    def ask_once_it_listens():
        assert server.poll() is None
        with contextlib.suppress(OSError):
            return ask(TEXTS[:9])

    try:
        served = wait_until(ask_once_it_listens)["predictions"]
        with pytest.raises(urllib.error.HTTPError) as caught:
            ask(["ba", None])
        refusal = caught.value.code, caught.value.read().decode()
    finally:
        os.killpg(server.pid, signal.SIGKILL)
    (tmp_path / "lines").write_text("\n".join(TEXTS[:9]))
    script = [sys.executable, tuned.folder / "deploy/predict.py", tmp_path / "lines"]
    printed = list(map(json.loads, subprocess.check_output(script).splitlines()))
    assert [{"line": number} | one for number, one in enumerate(served, 1)] == printed
    assert refusal[0] == 400 and "text is null in row 1" in refusal[1]


@pytest.mark.slow
def test_a_tune_goes_on_after_an_interruption_and_after_its_time_ran_out(
    here, home, tmp_path, monkeypatch
):
    """int8 is the only rival. A made-up lead makes it the best, however busy the machine is."""
    (tmp_path / "rows.txt").write_text("\n".join(text + " ba" for text in TEXTS))
    shutil.copytree(home / "classifier", model := tmp_path / "model")
    keys = [f"checkpoint={model}", f"data={tmp_path}/rows.txt", "framework=ort", "threads=1"]
    keys += ["dtype=float32,int8", "options.fusions=true", "options.recipe=smooth"]
    real_judge, real_timing, asked = WorkersBench.judge, Search._rough_timing, []

    def with_a_lead(search, cell, *rest):
        score = 9 if cell.setup.is_lossy else 3 if cell.setup.framework == "ort" else 1
        return replace(real_timing(search, cell, *rest), score=score, was_disturbed=False)

    def judging_until(ending):
        def judge(*arguments):
            if ending:
                raise ending
            return real_judge(*arguments)

        monkeypatch.setattr(WorkersBench, "judge", judge)

    def answers(worker, file, *rest, real=Worker.answers):
        asked.append(worker._cell.label)
        return real(worker, file, *rest)

    monkeypatch.setattr(Search, "_rough_timing", with_a_lead)
    judging_until(KeyboardInterrupt())
    flags = ["--minutes", "30", "--min-agreement", "70%", "--output", "out"]
    assert "To go on: " in here("tune", *keys, *flags, code=130).text
    (folder,) = here.folder.glob("multirun/*/*")
    searches = sorted(folder.glob("*-search"))

    judging_until(OutOfTime())
    said = here("resume").text
    first = json.loads((here.folder / "out/decision.json").read_text())
    assert "Still open: ONNX Runtime, int8, smoothed. It was timed at about 3.0x the" in said
    assert first["lossless"] and first["resume_command"] in said and "Building" not in said

    # The same pick is neither raced nor written again.
    said = here("resume", folder, "--minutes", "20").text
    again = json.loads((here.folder / "out/decision.json").read_text())
    assert "Confirming" not in said and "Writing" not in said
    assert again["wishes"]["minutes"] == 20 and again["model_uri"] == first["model_uri"]

    config = (model / "config.json").read_text()
    (model / "config.json").write_text(config + " ")
    assert "has changed since this tune began" in here("resume", code=2).text
    (model / "config.json").write_text(config)

    judging_until(None)
    monkeypatch.setattr(Worker, "answers", answers)
    here("resume")
    last = json.loads((here.folder / "out-2/decision.json").read_text())
    assert json.loads((here.folder / "out/decision.json").read_text()) == again
    assert last["minutes_to_settle"] is None and sorted(folder.glob("*-search")) == searches
    (int8,) = (one for one in (last, *last["others"]) if not one["lossless"] and one["speedup_low"])
    (run,) = (run for run in here.runs() if run.info.run_id == int8["run_id"])
    assert int8["agreement_low"] == run.data.metrics["agreement_low"] >= 0.7
    assert run.data.params["judge_rows"] == str(int8["agreement_rows"])
    assert set(asked) == {"ort-graph-t1-fusions.true", int8["setup"]}

    # A second tune of the job builds, times and asks nothing again, and finds the same agreement.
    asked.clear()
    said = here("tune", *keys, *flags[:-1], "second").text
    second = json.loads((here.folder / "second/decision.json").read_text())
    assert not asked and "Building" not in said
    assert int8["agreement_low"] in [one["agreement_low"] for one in (second, *second["others"])]


def test_a_dry_run_lists_the_candidates_and_writes_nothing(here, offline, rows):
    keys = ["checkpoint=org/name", f"data={rows}", "framework=ort", "options.fusions=true"]
    said = here("tune", *keys, "dtype=int8", "--min-agreement", "0.9", "--dry-run").text
    assert "ONNX Runtime, int8, smoothed" in said and "options.recipe=mixed" in said
    assert "That is 4 candidates" in said and "judged on up to 150 rows" in said
    assert "Only lossless setups competed" in here("tune", *keys, "--dry-run").text
    assert os.listdir(here.folder) == ["mlflow.db"]


@pytest.mark.parametrize("name", ["tune.json", ".lock"])
def test_a_file_of_the_users_in_the_tunes_folder_is_not_replaced(here, offline, name):
    (here.folder / "own").mkdir()
    (here.folder / "own" / name).write_text("mine")
    said = here("tune", "checkpoint=org/name", "hydra.sweep.dir=own", code=2).text
    assert f"already holds {name}" in said
    here("resume", "own", code=2)
    assert (here.folder / "own" / name).read_text() == "mine"


@pytest.mark.slow
def test_from_python_nothing_may_fit_and_without_data_only_the_lossless_compete(here, home):
    keys = [f"checkpoint={home}/embedder", "accelerator=eager", "seq_len=8", "batch=2,4"]
    wishes = {"goal": "throughput", "max_memory": "2MB", "minutes": 30, "output": "out"}
    decision = duelbench.tune(*keys, f"lock_dir={here.folder}", **wishes)
    assert {run.data.params["batch"] for run in here.runs()} == {"2", "4"}
    assert decision["setup"] is None and not (here.folder / "out").exists()
    assert "over the limit of 2" in decision["others"][0]["why"]
    assert "Only lossless setups competed" in decision["notes"][0]
    assert "With data= and" in decision["notes"][0]
    assert "Nothing fits. The nearest miss is plain PyTorch" in here("report").text


@pytest.mark.slow
def test_too_few_rows_for_a_lossy_dtype_are_refused_with_the_number_needed(here, home, rows):
    keys = [f"checkpoint={home}/classifier", f"data={rows}", "dtype=int8"]
    assert "takes 243 different rows or more; data has 200." in here("tune", *keys, code=2).text


@pytest.mark.slow
def test_only_an_embedder_has_neighbours(here, home):
    said = here("tune", f"checkpoint={home}/classifier", "--min-neighbours", "0.8", code=2).text
    assert "--min-neighbours is for an embedder" in said


@pytest.mark.slow
def test_rows_that_a_typed_length_cuts_are_never_lossless(here, home, rows):
    keys = [f"checkpoint={home}/embedder", f"data={rows}", "accelerator=eager", "threads=1"]
    keys += ["dtype=float32", "seq_len=6", f"lock_dir={here.folder}"]
    decision = duelbench.tune(*keys, minutes=30, output="out")
    assert decision["lossless"] is False and decision["wishes"]["min_neighbours"] == 0.9
    assert decision["cut_agreement"] < 0.99 and decision["cut_neighbour_overlap"] < 0.9
    for said in (here("report").text, (here.folder / "out/README.md").read_text()):
        assert "the answers agree with those without" in said and "it is lossless" not in said


@pytest.mark.slow
def test_a_missing_extra_is_named(here, home, monkeypatch):
    monkeypatch.setattr(candidates, "packages_of", lambda setup, _: {f"no_{setup.framework}": None})
    said = here("tune", f"checkpoint={home}/classifier", "framework=openvino", code=2).text
    assert "no_openvino is not installed" in said and "pip install -e '.[openvino]'" in said


@pytest.mark.slow
def test_with_no_rival_timed_there_is_no_recommendation_but_the_cause(here, home, monkeypatch):
    def on_a_full_disk(cells, *_):
        return [Built(cell, 0, Failure("unavailable", "the disk /x is full")) for cell in cells]

    monkeypatch.setattr("duelbench.tuning.bench.build", on_a_full_disk)
    keys = [f"checkpoint={home}/classifier", "accelerator=torchscript", "threads=1", "seq_len=8"]
    said = here("tune", *keys, "--minutes", "30", "--output", "out", code=1).text
    (confirm,) = here.folder.glob("multirun/*/*/*-confirm")
    decision = json.loads((confirm / "decision.json").read_text())
    assert decision["setup"] is None and not (here.folder / "out").exists()
    assert decision["others"][0]["why"] == "no rival was timed beside it"
    page = (confirm / "report.html").read_text().replace("<wbr>", "")
    for text in (said, page, here("report").text, decision["undecided"]):
        assert "no rival of plain PyTorch was timed and judged. For PyTorch, TorchScript" in text
        assert "the disk /x is full" in text and "Keep what you have" not in text


@pytest.mark.slow
def test_a_decision_json_that_appears_meanwhile_stays_and_nothing_is_lost(here, home, monkeypatch):
    def after_the_user_has_saved_a_file(*arguments, hand_over=delivering.hand_over):
        (here.folder / "out").mkdir()
        (here.folder / "out/decision.json").write_text("mine")
        return hand_over(*arguments)

    monkeypatch.setattr(delivering, "hand_over", after_the_user_has_saved_a_file)
    keys = [f"checkpoint={home}/classifier", "accelerator=eager", "threads=1", "seq_len=8"]
    said = here("tune", *keys, "--minutes", "30", "--output", "out", code=2).text
    assert (here.folder / "out/decision.json").read_text() == "mine"
    (kept,) = here.folder.glob("multirun/*/*/*/decision.json")
    assert "out/decision.json has appeared meanwhile" in said
    assert f"The decision is in {kept.relative_to(here.folder)}" in said
    assert json.loads(kept.read_text())["model_uri"] and (here.folder / "out/predict.py").exists()


@pytest.mark.slow
def test_a_folder_that_cannot_be_written_does_not_cost_the_decision(here, home, monkeypatch):
    def full(*_):
        raise duelbench.DuelbenchError("the disk is full.")

    monkeypatch.setattr(delivering, "hand_over", full)
    keys = [f"checkpoint={home}/classifier", "accelerator=eager", "threads=1", "seq_len=8"]
    said = here("tune", *keys, "--minutes", "30", code=1).text
    assert f"duelbench export {here.runs()[0].info.run_id} DIR" in said
    assert "Keep what you have: plain PyTorch, with 1 thread" in here("report").text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("task=forward", "only task=predict or task=generate"),
        ("task=predict new_tokens=8", "new_tokens=8 only for task=generate"),
        ("task=generate framework=openvino", "nothing to try"),
        ("--max-kl 0.1", "--max-kl is for task=generate"),
        ("--max-first-token 1s", "--max-first-token is for task=generate"),
        ("framework=tf", "not torch, ort or openvino"),
        ("weights=random", "random weights"),
        ("batch=1,2", "or add --goal throughput"),
        ("seq_len=8,16", "one value for seq_len"),
        ("measure.samples=5", "--minutes decides"),
        ("baseline=ort", "plain PyTorch"),
        ("hydra/launcher=joblib", "hydra/launcher"),
        ("--minutes 0.5", "Use 1 or more"),
        ("--minutes nan", "above 0"),
        ("--min-agreement 98", "such as 0.98"),
        ("--min-neighbours 9", "such as 0.98"),
        ("--max-p95 soon", "such as 50ms"),
        ("--price-per-hour $2EUR", "such as 0.40USD"),
        ("--price-per-hour 0,40", "such as 0.40USD"),
        ("--goal cheap", "invalid choice"),
        ("--output .", "already holds"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(here, offline, words, cause):
    assert cause in here("tune", "checkpoint=org/name", *words.split(), code=2).text
    assert os.listdir(here.folder) == ["mlflow.db"]

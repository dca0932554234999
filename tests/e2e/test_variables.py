"""``env.*`` and ``mlflow.tags.*``."""

import json
import os
import re
import shutil
import sys

import pytest
from place import scripted
from synthetic import sweep_in

from duelbench.config.planning import plan_sweep
from duelbench.core.records import is_own_name
from duelbench.errors import BadInput
from duelbench.measure.host import lock


def variables(*arguments):
    return [cell.setup.env for cell in plan_sweep(arguments).plan.cells]


def everything_stored(here):
    return b"".join(path.read_bytes() for path in here.folder.rglob("*") if path.is_file())


@pytest.mark.slow
def test_two_values_are_two_setups_in_turns_which_a_rerun_repeats_with_consent(here):
    here(*scripted("env.SCRIPTED_CALL_MS=40,4"))
    slow, fast = (run.data for run in here.runs())
    assert fast.tags["setup"] == "scripted-eager-SCRIPTED_CALL_MS.4"
    assert fast.params["env.SCRIPTED_CALL_MS"] == "4" and "SCRIPTED_CALL_MS" not in os.environ
    assert slow.metrics["latency_median_ms"] >= 40 and fast.tags["paired"] == "true"
    assert fast.tags["verdict"] == "faster" and fast.tags["cell_id"] != slow.tags["cell_id"]
    selection = "--filter", "metrics.batch = 1", "--config-dir", scripted()[1], "framework=scripted"
    assert "env.SCRIPTED_CALL_MS: '40'" in here("rerun", *selection, code=2).err
    assert (
        "would have 1 cell." in here("rerun", *selection, "env.SCRIPTED_CALL_MS=1", "--dry-run").out
    )
    here("rerun", *selection, "--trust")
    ids = [run.data.tags["cell_id"] for run in here.runs()]
    assert ids[:2] == ids[2:] and here.runs()[2].data.metrics["latency_median_ms"] >= 40


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("env.Xy=007,1e5,true,0.10", ["007", "1e5", "true", "0.10"]),
        ("+env.Xy=--a=1 --b=é", ["--a=1 --b=é"]),
        ("env.Xy=0,'0,1'", ["0", "0,1"]),
        ("env.Xy=null,", [None, ""]),
        ("env.Xy=range(2)", ["0", "1"]),
        ("env.Xy=${batch}", ["1"]),
        ("+hydra.job.env_set.Xy=01,2", ["01", "2"]),
        ("+hydra.job.env_set={Xy:a}", ["a"]),
    ],
)
def test_a_value_stays_the_text_that_was_typed(typed, values):
    assert [env.get("Xy") for env in variables(typed)] == values


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("env.OMP_NUM_THREADS=1,2", "Write threads=1"),
        ("env.MKL_NUM_THREADS=1 threads=2", "clashes with threads=2"),
        ("+hydra.job.env_set.TF_NUM_INTRAOP_THREADS=1", "clashes with threads"),
        ("env.A-B=1", "letters, digits and _"),
        ("env.A=[1,2]", "Use one value"),
        (f"env.A={'x' * 5001}", "at most 5,000"),
        ("env.HF_TOKEN=s3cret,other", "cannot be swept"),
        ("env.HF_TOKEN=[s3cret]", "Use one value"),
        ("env.NO_SUCH_TOKEN=***", "Export it first"),
        ("hydra.job.env_copy=[NO_SUCH]", "has no 'NO_SUCH'"),
        ("mlflow.tags.pr=1,2", "cannot be swept"),
        ("mlflow.tags.../x=1", "Name a tag"),
        *((f"mlflow.tags.{n}=1", "logs") for n in ("status", "Sweep", "mlflow.user", "batch")),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input(command, message):
    with pytest.raises(BadInput) as refusal:
        plan_sweep(command.split())
    assert message in str(refusal.value) and "s3cret" not in str(refusal.value)


def test_a_report_spells_out_a_label_that_had_to_be_shortened(here):
    sweep_in("s", [f"env.XLA_FLAGS=--{'long_' * 9}flag=true,--a=b/c", "env.SHORT=1"])
    assert re.search(
        r"flag-true-\w{6} has env.SHORT=1 env.XLA_FLAGS=--long", here("report", "s").text
    )


@pytest.mark.slow
def test_what_only_resembles_a_secret_or_a_clash_is_neither():
    assert len(variables("env.TOKENIZERS_PARALLELISM=true,false", "env.MAX_TOKENS=1,2")) == 4
    assert variables("env.OMP_NUM_THREADS=1", "threads=1") == [{"OMP_NUM_THREADS": "1"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value", "typed"),
    [
        ("MY_TOKEN", "s3cret", ["env.MY_TOKEN=s3cret", "hydra/launcher=joblib"]),
        ("MY_PROXY", "http://me:s3cret@proxy", ["+hydra.job.env_set={MY_PROXY:'http://me:s3cret@proxy'}"]),
    ],
)  # fmt: skip
def test_a_secret_reaches_the_worker_and_is_stored_by_name_only(
    here, monkeypatch, name, value, typed
):
    done = here(*scripted(*typed, "batch=1,2", digest_of=name))
    first = here.runs()[0]
    assert first.data.tags["digest"] == str(sum(value.encode())) and name not in os.environ
    assert (first.data.params[f"env.{name}"], first.data.tags["setup"]) == ("***", "scripted-eager")
    shutil.rmtree(here.results()[-1].parents[1])
    for command in (("resume",), ("rerun", first.info.run_id)):
        assert f"has no {name}" in here(*command, "--trust", code=2).err
    monkeypatch.setenv(name, "s3cret again")
    again = here("rerun", first.info.run_id, "--trust")
    assert here.runs()[-1].data.tags["digest"] == str(sum(b"s3cret again"))
    assert "s3cret" not in done.text + again.text and b"s3cret" not in everything_stored(here)


@pytest.mark.slow
def test_a_presets_secret_is_neither_printed_nor_stored(here, monkeypatch):
    monkeypatch.setenv("COPIED_KEY", "s3cret")
    (here.folder.parent / "shape").mkdir(exist_ok=True)
    (here.folder.parent / "shape/mine.yaml").write_text(
        "env: {A_TOKEN: s3cret}\n"
        "hydra: {job: {env_copy: [COPIED_KEY]}, sweeper: {params: {env.B_TOKEN: s3cret}}}"
    )
    arguments = "-cd", here.folder.parent, *scripted("shape=mine")
    printed = [here(*arguments, *flags).text for flags in ([], ["--cfg=all"], ["--info=all"])]
    assert "s3cret" not in "".join(printed) and b"s3cret" not in everything_stored(here)
    assert {"env.A_TOKEN", "env.B_TOKEN", "env.COPIED_KEY"} <= here.runs()[0].data.params.keys()


@pytest.mark.slow
def test_a_variable_that_the_backend_overwrites_is_an_error(here):
    here(*scripted("env.MINE=1", overwrites="MINE"), code=1)
    assert "env.MINE was overwritten" in here.runs()[0].data.tags["reason"]


@pytest.mark.slow
def test_a_card_that_a_variable_picks_is_the_one_that_is_locked():
    cells = plan_sweep(["device=cuda", "env.CUDA_VISIBLE_DEVICES=3,5"]).plan.cells
    assert lock.devices_of(cell.setup for cell in cells) == ["cuda-3", "cuda-5"]


@pytest.mark.slow
def test_tags_are_on_every_run_and_all_of_our_own_are_refused(here):
    tags = "mlflow.tags.pr=0123", "mlflow.tags.team/note=l'été"
    here(*scripted(*tags, "batch=1,2", "seq_len=8,99", "across=batch"))
    assert len(here.all_runs()) == 5
    for run in here.all_runs():
        assert (run.data.tags["pr"], run.data.tags["team/note"]) == ("0123", "l'été")
        names = {*run.data.tags, *run.data.params, *run.data.metrics}
        assert {name for name in names if not is_own_name(name)} == {"pr", "team/note"}


@pytest.mark.slow
def test_a_stored_tag_whose_name_is_now_reserved_stays_and_a_rerun_says_what_to_type(
    here, monkeypatch
):
    tags = {"module": "mine", "xla_clusters": "7", "git_commit": "abc", "pr": "1"}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("duelbench.config.plan_checks.is_own_name", lambda name: False)
        here(*scripted("batch=1,2", *(f"mlflow.tags.{n}={v}" for n, v in tags.items())))
    (folder,) = here.sweeps()
    shutil.rmtree(here.results()[-1].parents[1])
    here("resume", "--trust")
    assert len(here.results()) == 2
    assert all(tags.items() <= run.data.tags.items() for run in here.runs())
    for source in ([folder], ["--filter", "tags.module = 'mine'"]):
        rows = json.loads(here("report", *source, "--format=json").out)
        assert {(row["module"], row["xla_clusters"]) for row in rows} == {("mine", "7")}
        assert "scripted-eager" in here("report", *source).out

    rerun = "rerun", here.runs()[0].info.run_id, "--trust"
    advised = here(*rerun, code=2).text.partition("add: ")[2].split()
    assert "Choose another name" in here(*rerun, *advised, "mlflow.tags.head=a", code=2).text
    here(*rerun, *advised)
    repeated = here.runs()[-1].data.tags
    assert repeated["rerun_of"] == rerun[1] and repeated.keys() & tags.keys() == {"pr"}


@pytest.mark.slow
def test_a_tag_that_an_outside_backend_logs_is_never_dropped_quietly(here):
    refusal = here(*scripted("framework=tunable", "mlflow.tags.level=9"), code=2)
    assert "mlflow.tags.level: framework=" in refusal.text and not here.sweeps()
    done = here(*scripted("env.MINE=a", "mlflow.tags.digest=mine", digest_of="MINE"))
    tags = here.runs()[0].data.tags
    assert tags["digest"] == str(ord("a"))
    assert "mlflow.tags.digest" in tags["warnings"] and "mlflow.tags.digest" in done.text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "TF_NUM_INTRAOP_THREADS"])
def test_an_inherited_thread_count_is_overridden_with_a_note(here, monkeypatch, name):
    monkeypatch.setenv(name, "1")
    assert (
        f"{name}=1 in the environment was overridden"
        in here(*scripted("threads=3", tells=name)).text
    )
    assert here.runs()[0].data.tags["told"] == "3"
    assert name not in here(*scripted("threads=1")).text


@pytest.mark.slow
def test_a_named_interpreter_does_not_get_the_drivers_pythonpath(here, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/of/the/driver")
    here(*scripted(tells="PYTHONPATH"))
    named = f"python={sys.executable}"
    assert "PYTHONPATH was not passed" in here(*scripted(named, tells="PYTHONPATH")).text
    here(*scripted(named, "env.PYTHONPATH=/its/own", tells="PYTHONPATH"))
    assert [run.data.tags["told"] for run in here.runs()] == ["/of/the/driver", "unset", "/its/own"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DISABLE_SAFETENSORS_CONVERSION", "ORT_DISABLE_TELEMETRY"])
def test_a_workers_libraries_are_told_not_to_call_home(here, monkeypatch, name):
    monkeypatch.delenv(name, raising=False)
    here(*scripted(tells=name))
    assert here.runs()[0].data.tags["told"] in ("true", "1")


@pytest.mark.slow
@pytest.mark.parametrize("typed", [".env.MY_TOKEN=s3cret", "={env.MY_TOKEN:s3cret}"])
def test_a_secret_in_a_typed_sweeper_grid_is_not_stored(here, typed):
    here(*scripted(f"+hydra.sweeper.params{typed}", digest_of="MY_TOKEN"))
    assert here.runs()[0].data.tags["digest"] == str(sum(b"s3cret"))
    assert not [p for p in here.folder.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]

"""Every key, from the command to the worker, the stores and a re-run."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from place import PRESETS, ROOT, scripted

from duelbench import cli
from duelbench.config import schema
from duelbench.config.planning import plan_sweep
from duelbench.core.declare import as_text, keys_of
from duelbench.core.keys import KEYS, SETUP_KEYS, Model
from duelbench.store.folder.sweep_folder import open_sweep

pytestmark = pytest.mark.usefixtures("offline")


def examples(folder):
    """Two commands, as key: (what is typed, what that means). Together they set every key."""
    backend = {
        "framework.name": ("mine", "mine"),
        "framework._target_": ("scripted.Scripted", "scripted.Scripted"),
        "framework.modes": ("{fast:quick}", {"fast": "quick"}),
        "framework.has_autograd": ("true", True),
        "framework.path": (f"'{PRESETS}'", str(PRESETS)),
        "framework.install": ("'make mine'", "make mine"),
        "framework.options": ("{level:[1,2]}", {"level": ["1", "2"]}),
        "accelerator.name": ("fast", "fast"),
        "framework.dtypes": ("[bf16,fp32]", ("float32", "bfloat16")),
        "cache_dir": (f"{folder}/graphs", f"{folder}/graphs"),
        "cache_limit": ("1GB", 10**9),
        "lock_dir": (f"{folder}/locks", f"{folder}/locks"),
    }
    first = backend | {
        "model.name": ("own", "own"),
        "model.source": ("org/own", "org/own"),
        "model.config": ("{model_type:x,n:2}", {"model_type": "x", "n": 2}),
        "seed": ("7", 7),
        "batch": ("3", 3),
        "seq_len": ("5", 5),
        "device.name": ("gpu", "cuda"),
        "device.index": ("1", 1),
        "dtype": ("bf16", "bfloat16"),
        "threads": ("1", 1),
        "autograd": ("yes", True),
        "python": (sys.executable, sys.executable),
        "replica": ("2", 2),
        "options": ("{level:2}", {"level": "2"}),
        "env": ("{MY_SWITCH:'a b'}", {"MY_SWITCH": "a b"}),
        "memory_limit": ("2GB", 2 * 10**9),
        "baseline": ("quick", "quick"),
        "fail_fast": ("true", True),
        "measure.samples": ("3", 3),
        "measure.warmup": ("2", 2),
        "measure.max_seconds": ("4", 4.0),
        "measure.precision": ("5%", 0.05),
        "measure.processes": ("2", 2),
        "measure.margin": ("0.1", 0.1),
        "measure.timeout": ("99", 99.0),
        "measure.isolate": ("true", True),
        "mlflow.tags": ("{pr:123}", {"pr": "123"}),
        "mlflow.tracking_uri": (f"{folder}/mlflow.db", f"{folder}/mlflow.db"),
        "mlflow.experiment": ("mine", "mine"),
    }
    second = backend | {
        "measure.until": ("verdict", "verdict"),
        "checkpoint": ("org/name", "org/name"),
        "revision": ("1e5", "1e5"),
        "framework.lossy": ("true", True),
        "trust_remote_code": ("true", True),
        "weights": ("pretrained", "pretrained"),
        "task": ("generate", "generate"),
        "new_tokens": ("4", 4),
        "batch": ("2,3", 2),
        "seq_len": ("5", 5),
        "profile": ("slower", "slower"),
        "across": ("batch", ("batch",)),
        "interpreters": (f"{{tf:'{sys.executable}'}}", {"tf": sys.executable}),
    }
    return first, second


#: They need a tokeniser, so test_predict.py follows them through a real backend.
OF_DATA = {"data", "data_digest", "columns", "labels", "header", "encoding", "padding"}
OF_DATA |= {"time_rows", "judge_rows", "skip_rows", "prompt", "chat"}
#: test_gate.py follows these through a real repository.
OF_CODE = {"module", "inputs", "module_dir", "git_ref", "measure.threshold"}
#: test_load.py follows these, which need two cores and refuse some of the others.
OF_LOAD = {"instances", "rate"}


def test_every_key_has_an_example_that_is_not_its_default(tmp_path):
    first, second = examples(tmp_path)
    assert (first | second).keys() == KEYS.keys() - OF_DATA - OF_CODE - OF_LOAD
    assert [
        name for name, (_, value) in (first | second).items() if value == KEYS[name].default
    ] == []


@pytest.mark.slow
@pytest.mark.parametrize("number", [0, 1])
def test_every_key_travels_to_the_worker_the_folder_mlflow_and_a_rerun(here, monkeypatch, number):
    monkeypatch.setenv("SCRIPTED_TELLS_JOB", "1")
    example = examples(here.folder)[number]
    typed = [f"{name}={text}" for name, (text, _) in example.items()]
    plan = plan_sweep(typed).plan
    planned = dict(schema.flatten(schema.tree_of(plan.cells[0], plan)))
    assert cli.main(typed) == 0
    old = here.runs()[0]
    here("rerun", "--filter", "tags.status = 'ok'", "--trust")
    (new,) = (run for run in here.runs() if run.data.tags.get("rerun_of") == old.info.run_id)
    assert new.data.tags["cell_id"] == old.data.tags["cell_id"]
    for run, folder in zip((old, new), here.sweeps(), strict=True):
        job, on_disk = json.loads(run.data.tags["job"]), open_sweep(folder).plan
        in_folder = dict(schema.flatten(schema.tree_of(on_disk.cells[0], on_disk)))
        in_mlflow = dict(schema.flatten(yaml.safe_load(here.artifact(run, "config.yaml"))))
        for name, (_, value) in example.items():
            key = KEYS[name]
            assert planned[name] == value
            if key in (*keys_of(Model), *SETUP_KEYS):
                assert job[key.attribute] == json.loads(json.dumps(value))
            if key.is_stored:
                assert in_folder[name] == schema.parse(name, in_mlflow[name]) == value
            if key.param and isinstance(value, dict):
                assert {n: run.data.params[f"{key.param}.{n}"] for n in value} == value
            elif key.param:
                logged = run.data.params[key.param]
                assert logged == ("2000MB" if name == "memory_limit" else as_text(value))
    table = json.loads(here("report", "--format=json").out)[0]
    assert all(str(table[name]).lower() == v.lower() for name, v in new.data.params.items())


@pytest.mark.slow
@pytest.mark.parametrize(
    "value",
    [
        "{" + ",".join(f"{number}:label{number}" for number in range(12)) + "}",
        "{1:a,b:c,true:d,0.5:e}",
        "[{2:a,10:b}]",
        "['1','a b'],[1,2]",
    ],
    ids=["twelve-labels", "mixed-names", "nested", "swept-lists"],
)
def test_a_models_config_means_the_same_once_it_is_stored(here, value):
    here(*scripted(f"+model.config.id2label={value}"))
    ids = [run.data.tags["cell_id"] for run in here.runs()]
    folder = here.sweeps()[0]
    assert [cell.id for cell in open_sweep(folder).plan.cells] == ids
    rows = json.loads(here("report", folder, "--format=json").out)
    assert [row["cell_id"] for row in rows] == ids
    here("rerun", "--filter", "tags.status = 'ok'", "--trust")
    assert sorted(run.data.tags["cell_id"] for run in here.runs()) == sorted(ids * 2)


def test_the_help_lists_every_key_that_is_not_a_presets_own():
    text = subprocess.run(
        [sys.executable, ROOT / "run.py", "--help"], capture_output=True, text=True
    ).stdout
    names = {name.removesuffix(".name") for name in KEYS}
    shown = {name for name in names if re.search(rf"^  {name}(\.NAME)? ", text, re.MULTILINE)}
    assert {name.partition(".")[0] for name in names - shown} == {"framework", "model"}
    assert {"framework", "model"} <= shown


@pytest.mark.slow
def test_a_backend_that_knows_nothing_of_heads_refuses_to_predict(here):
    assert "does not run task=predict" in here(*scripted("task=predict")).text
    assert here.statuses() == ["unsupported"]


@pytest.mark.slow
def test_a_length_that_does_not_suit_the_backend_is_never_ignored(here):
    here(*scripted("model.config={model_type:bert}", "seq_len=null"))
    assert here.statuses() == ["unsupported"]
    assert "give it a seq_len" in here.runs()[0].data.tags["reason"]


@pytest.mark.slow
def test_an_option_that_no_tag_confirms_is_an_error(here):
    here(*scripted("framework=tunable", "options.level=1,2", stuck_at_level=1), code=1)
    assert here.statuses() == ["ok", "error"]
    assert here.runs()[0].data.tags["level"] == "1"
    assert "options.level=2, but the backend's tag level is 1" in here.runs()[1].data.tags["reason"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--help"], 0),
        (["batch=0"], 2),
        (["--nonsense"], 2),
        (["reusme"], 2),
        (["rerun", "xyz"], 2),
    ],
)
def test_help_and_refusals_import_nothing_heavy_and_leave_nothing(tmp_path, arguments, code):
    command = [sys.executable, "-X", "importtime", ROOT / "run.py", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == code
    assert "duelbench.cli" in imported
    assert not imported & {"torch", "tensorflow", "transformers", "mlflow", "scipy"}
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())

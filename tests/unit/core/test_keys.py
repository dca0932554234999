"""Each key is declared once, and everything else follows from that."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from place import PRESETS, ROOT, scripted

from duelbench import cli
from duelbench.config import schema
from duelbench.config.planning import plan_sweep
from duelbench.core.declare import as_text, keys_of
from duelbench.core.keys import KEYS, SETUP_KEYS, Model, Setup
from duelbench.store.folder.sweep_folder import open_sweep

pytestmark = pytest.mark.usefixtures("offline")

# As the first release gave them. Stored runs are matched by these, so they never change.
RELEASED = [
    ("", "2707ef3f2351a339", "torch-eager"),
    ("framework=tf accelerator=xla dtype=bf16", "183674fc7027e8cb", "tf-xla-bf16"),
    ("framework=ort threads=3 replica=2", "96671786554328f7", "ort-graph-t3-r2"),
    ("device=cuda device.index=1 dtype=fp16", "29ea749c35def98a", "torch-eager-cuda1-fp16"),
    ("autograd=true accelerator=compile", "cbc58f1cf6f9d2dd", "torch-compile-autograd"),
    ("accelerator=torchscript device=cuda", "92b7769a03559496", "torch-torchscript-cuda"),
    ("model=gpt2 task=generate new_tokens=7 seed=5", "b4b6df1e65f77979", "torch-eager"),
    ("model=roberta-base task=train batch=8 seq_len=64", "6d5fab43cb250c44", "torch-eager"),
    ("model=gpt2 weights=pretrained revision=main", "3b1dc51e87882f46", "torch-eager"),
    ("model=gpt2 model.config.n_layer=2", "6d705b0d600b7a5e", "torch-eager"),
    ("checkpoint=org/name", "431a51d847686119", "torch-eager"),
    ("checkpoint=org/name weights=random", "2c4b87ca10bcfd33", "torch-eager"),
    ("experiment=study", "01c026449735c8a9", "tf-xla"),
]  # fmt: skip


@pytest.mark.parametrize(("command", "cell_id", "label"), RELEASED)
def test_cell_ids_and_labels_are_those_of_the_first_release(command, cell_id, label):
    cell = plan_sweep(command.split()).plan.cells[-1]
    assert (cell.id, cell.label) == (cell_id, label)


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
        "across": ("batch", ("batch",)),
        "interpreters": (f"{{tf:'{sys.executable}'}}", {"tf": sys.executable}),
    }
    return first, second


#: They need a tokeniser, so test_predict.py follows them through a real backend.
OF_DATA = {"data", "data_digest", "columns", "labels", "header", "encoding", "padding"}
OF_DATA |= {"time_rows", "judge_rows", "skip_rows", "prompt"}
#: test_gate.py follows these through a real repository.
OF_CODE = {"module", "inputs", "module_dir", "git_ref", "measure.threshold"}


def test_every_key_has_an_example_that_is_not_its_default(tmp_path):
    first, second = examples(tmp_path)
    assert (first | second).keys() == KEYS.keys() - OF_DATA - OF_CODE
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


def test_a_models_config_that_could_not_be_stored_is_refused(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/odd.yaml").write_text("name: odd\nconfig: {model_type: x, a: !!binary aGk=}")
    with pytest.raises(cli.BadInput, match=r"model=odd: .* bytes"):
        plan_sweep(["model=odd"], [str(tmp_path)])


def test_the_help_lists_every_key_that_is_not_a_presets_own():
    text = subprocess.run(
        [sys.executable, ROOT / "run.py", "--help"], capture_output=True, text=True
    ).stdout
    names = {name.removesuffix(".name") for name in KEYS}
    shown = {name for name in names if re.search(rf"^  {name}(\.NAME)? ", text, re.MULTILINE)}
    assert {name.partition(".")[0] for name in names - shown} == {"framework", "model"}
    assert {"framework", "model"} <= shown


NAMES = st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,60}", fullmatch=True)
VARIABLES = st.dictionaries(NAMES, st.text(max_size=80).filter("***".__ne__), max_size=3)


@pytest.mark.slow
@given(VARIABLES, VARIABLES)
@example({"A": "x"}, {"A": "X"})
@example({"A": "1", "B": "2"}, {"A": "1-B.2"})
@example({"A": ""}, {})
@example({"A": "../../etc"}, {"A": "..\\..\\etc"})
@example({"A": "x" * 4000 + "1"}, {"A": "x" * 4000 + "2"})
@settings(derandomize=True, database=None, deadline=None)
def test_labels_stay_short_unique_and_safe_whatever_a_value_holds(one, other):
    setups = [Setup(framework="tf", mode="graph", env=env) for env in (one, other)]
    for setup in setups:
        assert re.fullmatch(r"tf-graph[\w.-]{0,41}", setup.label, re.ASCII)
    assert (setups[0].label == setups[1].label) == (setups[0].id == setups[1].id) == (one == other)
    if one.keys() == other.keys() and one != other:
        assert setups[0].label.lower() != setups[1].label.lower()


@pytest.mark.slow
def test_two_cells_never_share_a_label():
    with pytest.raises(cli.BadInput, match="both Torch-eager"):
        plan_sweep(["framework.name=torch,Torch"])

"""From a command line to cells."""

import codecs
import json
import sys
from dataclasses import replace

import pytest

from duelbench.catalog.tasks import GENERATE, TASKS
from duelbench.config import stored
from duelbench.config.planning import plan_sweep
from duelbench.core.cells import heats_of
from duelbench.errors import BadInput
from duelbench.report.render import dry_run

pytestmark = pytest.mark.usefixtures("offline")


def plan(command, *config_dirs):
    arguments = command.split() if isinstance(command, str) else command
    return plan_sweep(arguments, [str(folder) for folder in config_dirs]).plan


def labels(command):
    return [cell.setup.label for cell in plan(command).cells]


def shapes(command, *config_dirs):
    return [cell.workload.shape for cell in plan(command, *config_dirs).cells]


def write(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)


def test_the_default_is_one_cell():
    (cell,) = plan("").cells
    assert cell.name() == "1 1x128 torch-eager distilbert-base-uncased"
    assert (cell.workload.weights, cell.setup.dtype) == ("random", "float32")


@pytest.mark.parametrize(
    ("written", "batches"),
    [
        ("batch=1,2,4", [1, 2, 4]),
        ("batch=range(1,4)", [1, 2, 3]),
        ("batch=choice(4,2)", [4, 2]),
        ("batch=sort(4,1,2)", [1, 2, 4]),
        ("batch=int(range(1.0,3.0))", [1, 2]),
        ("batch=tag(small,choice(1,2))", [1, 2]),
        ("++batch=2,3", [2, 3]),
        ("batch=2,2,02", [2]),
        ("batch=${seq_len} seq_len=3,5", [3, 5]),
    ],
)
def test_hydras_sweep_syntax(written, batches):
    assert [cell.workload.batch for cell in plan(written).cells] == batches


def test_glob_and_shuffle():
    cells = plan("model=glob(tiny-*,exclude=*gpt2) batch=shuffle(range(1,9))").cells
    assert {cell.workload.model for cell in cells} == {"tiny-bert", "tiny-llama"}
    assert sorted(cell.workload.batch for cell in cells) == sorted([*range(1, 9)] * 2)


@pytest.mark.slow
def test_senseless_pairs_and_duplicates_are_dropped_in_one_line():
    planned = plan_sweep(["framework=torch,tf", "accelerator=none,eager,torchscript,compile,xla"])
    assert [cell.setup.label for cell in planned.plan.cells] == [
        "torch-eager", "torch-torchscript", "torch-compile", "tf-graph", "tf-eager", "tf-xla",
    ]  # fmt: skip
    (note,) = planned.notes
    assert "tf with torchscript" in note and "1 duplicate" in note and "\n" not in note


def test_autograd_is_a_setting_of_pytorch_alone():
    assert labels("framework=torch,tf autograd=false,true") == [
        "torch-eager", "torch-eager-autograd", "tf-graph",
    ]  # fmt: skip


@pytest.mark.slow
def test_the_baseline_is_the_first_setup_as_written():
    assert labels("framework=tf,torch")[0] == "tf-graph"
    assert labels("accelerator=xla,none framework=torch,tf")[0] == "tf-xla"
    assert labels("framework=tf,torch experiment=smoke")[0] == "tf-graph"


@pytest.mark.parametrize(
    "written",
    [
        "baseline=tf-xla", "baseline=tensorflow,xla", "baseline=[tf,xla]", "baseline.mode=xla",
        "baseline={framework:tf,accelerator:xla}", "baseline=framework=tf,accelerator=XLA",
    ],
)  # fmt: skip
def test_baseline_names_another(written):
    assert labels(f"framework=torch,tf accelerator=none,xla {written}")[0] == "tf-xla"


def test_a_heat_is_one_model_and_task():
    heats = heats_of(plan("batch=1,2 model=gpt2,ctrl task=forward,train replica=0,1").cells)
    assert [[len(rivals) for rivals in heat] for heat in heats] == [[2, 2]] * 4


@pytest.mark.slow
def test_the_command_wins_over_a_presets_grid():
    assert len(shapes("shape=study")) == 24
    assert shapes("shape=study ++batch=3 seq_len=8,64") == ["3x8", "3x64"]
    assert shapes("experiment=smoke framework=tf shape=default") == ["1x128"]
    assert len(shapes("experiment=smoke framework=tf shape=study")) == 24


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "device", "xla"),
    [("study", "cpu", "xla"), ("study_gpu", "cuda", "xla"), ("study_gpu_auto", "cuda", "xla_auto")],
)
def test_the_studys_grid(experiment, device, xla):
    planned = plan(f"experiment={experiment}")
    assert dry_run.describe(planned).splitlines()[-1] == (
        "The sweep would have 960 cells. "
        "112 would be skipped, as the input is too long for the model."
    )
    assert {cell.setup.device for cell in planned.cells} == {device}
    assert {cell.setup.mode for cell in planned.cells} == {"eager", "torchscript", "graph", xla}
    assert planned.settings.measure.samples == 30


@pytest.mark.parametrize("name", ["xla_clusters", "module", "git_commit"])
def test_a_tag_of_one_mode_or_of_modules_is_refused_in_any_sweep(name):
    with pytest.raises(BadInput, match=f"logs {name} itself. Choose another name"):
        plan(f"mlflow.tags.{name}=mine")


def test_a_refusal_offers_the_tasks_that_the_catalog_declares(monkeypatch):
    monkeypatch.setitem(TASKS, "translate", replace(GENERATE, name="translate"))
    with pytest.raises(BadInput, match="Add task=predict, task=generate or task=translate"):
        plan("data=sample")


@pytest.mark.slow
def test_two_swept_presets_both_bring_their_grids():
    assert shapes("shape=short,default") == ["1x8", "1x64", "4x8", "4x64", "1x128"]


@pytest.mark.slow
def test_a_users_preset_may_sweep_groups_and_replace_a_built_in(tmp_path):
    write(tmp_path, "shape/study.yaml", "batch: 3\nseq_len: 5\n")
    grid = "hydra: {sweeper: {params: {shape: 'study,default', model: 'gpt2,mine'}}}"
    write(tmp_path, "experiment/night.yml", grid)
    write(tmp_path, "model/mine.yaml", "defaults: [gpt2]\nconfig: {n_layer: 2}\n")
    cells = plan("experiment=night", tmp_path).cells
    assert [(c.workload.shape, c.workload.model) for c in cells] == [
        ("3x5", "gpt2"), ("3x5", "mine"), ("1x128", "gpt2"), ("1x128", "mine"),
    ]  # fmt: skip
    assert cells[1].workload.config["n_layer"] == 2


@pytest.mark.slow
def test_a_preset_that_reaches_into_another_group_does_so_in_its_cells_alone(tmp_path):
    write(
        tmp_path, "model/own.yaml", "# @package _global_\nmodel: {name: own, source: a/b}\nbatch: 9"
    )
    write(
        tmp_path,
        "model/card.yaml",
        "# @package _global_\nmodel: {name: card, source: a/b}\ndevice: {name: cuda}",
    )
    cells = plan("framework=torch,tf model=gpt2,own,card", tmp_path).cells
    found = [(c.workload.model, c.workload.batch, c.setup.device) for c in cells]
    assert found[::2] == found[1::2] == [("gpt2", 1, "cpu"), ("own", 9, "cpu"), ("card", 1, "cuda")]


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"---\n{text}".encode(),
    ],
    ids=["bom", "crlf", "utf16", "document-start"],
)
def test_presets_are_read_however_they_were_saved(tmp_path, encode):
    folder = tmp_path / "mes réglages"
    write(folder, "size/big.yaml", encode("# @package _global_\n# café\nbatch: 7\n"))
    assert shapes("+size=big", folder) == ["7x128"]


@pytest.mark.slow
def test_ordinary_spellings():
    assert labels("Framework=PyTorch,TensorFlow device=GPU dtype=BF16 accelerator=None") == [
        "torch-eager-cuda-bf16", "tf-graph-cuda-bf16",
    ]  # fmt: skip
    sizes = [
        plan(f"memory_limit={s}").settings.memory_limit for s in ("16GB", "16GiB", "16g", "1.5gb")
    ]
    assert sizes == [16 * 10**9, 16 * 2**30, 16 * 2**30, 15 * 10**8]
    assert plan("measure.margin=5%").settings.measure.margin == 0.05


@pytest.mark.slow
def test_users_text_stays_text(tmp_path):
    folder = tmp_path / "mon modèle (v2)"
    write(folder, "config.json", '{"model_type": "bert"}')
    planned = plan([f"checkpoint={folder},org/name", "revision=1e5", "mlflow.experiment=l'été 007"])
    assert [cell.workload.source for cell in planned.cells] == [str(folder), "org/name"]
    assert planned.cells[0].workload.weights == "pretrained"
    assert planned.cells[0].workload.revision == "1e5"
    assert planned.tracking.experiment == "l'été 007"


def test_a_changed_preset_gets_another_name():
    names = [c.workload.model for c in plan("model=gpt2 model.config.n_layer=2,4").cells]
    assert names == ["gpt2[n_layer=2]", "gpt2[n_layer=4]"]


@pytest.mark.slow
def test_cell_ids_ignore_paths_and_order_but_nothing_else(tmp_path):
    (tmp_path / "python").symlink_to(sys.executable)
    own = plan("").cells[0].id
    assert plan([f"python={tmp_path}/python"]).cells[0].id == own
    assert plan("framework=tf,torch accelerator=eager measure.samples=3").cells[1].id == own
    changes = "seed=1 batch=2 seq_len=9 task=train threads=1 replica=1 autograd=true dtype=fp16"
    changes += " device=cuda model=gpt2 weights=pretrained accelerator=compile"
    others = {plan(change).cells[0].id for change in changes.split()}
    assert len(others - {own}) == len(changes.split())


@pytest.mark.slow
def test_interpreters_are_swept_or_given_per_framework(tmp_path):
    for name in "ab":
        (tmp_path / name).symlink_to(sys.executable)
    cells = plan([f"python={tmp_path}/a,{tmp_path}/b"]).cells
    assert [(c.setup.label, c.setup.python[-1]) for c in cells] == [
        ("torch-eager", "a"), ("torch-eager-py2", "b"),
    ]  # fmt: skip
    cells = plan(["framework=torch,tf", f"interpreters.tf={tmp_path}/b"]).cells
    assert [cell.setup.python for cell in cells] == [None, f"{tmp_path}/b"]


@pytest.mark.slow
def test_a_stored_config_gives_the_same_cell_back():
    planned = plan("framework=torch,tf task=forward,generate checkpoint=null,a/b device=cuda")
    for cell in planned.cells:
        document = json.loads(json.dumps(stored.dump_cell(cell, planned.settings)))
        assert stored.load_cell(document) == cell


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bach=1,2", "no key bach. Did you mean batch?"),
        ("+bach=1", "Did you mean batch?"),
        ("framwork=torch,tf", "Did you mean framework?"),
        ("measure.sample=3", "Did you mean measure.samples?"),
        ("framework=torhc", "framework=torhc: there is no such framework. Did you mean torch?"),
        ("model=org/name", "write checkpoint=org/name"),
        ("dtype=float64", "dtype=float64 is not valid"),
        ("batch=0", "batch=0 is not valid. Use a whole number of 1 or more"),
        ("batch=1,-2", "batch=-2 is not valid"),
        ("seq_len=1.5", "seq_len=1.5 is not valid"),
        ("batch=true", "batch=True is not valid"),
        ("batch=[1,2]", "without brackets"),
        ("batch=", "batch= is not valid"),
        ("batch=1,", "batch=1, cannot be read"),
        ("batch=1 batch=2", "given twice"),
        ("batch=1 2", "2 is no override"),
        ("batch=range(5,1)", "has no values"),
        ("batch=range(1,5,0)", "never ends"),
        ("batch=interval(1,5)", "separate values"),
        ("batch=${nothing}", "nothing"),
        ("batch=range(1,1000000000000)", "at most 100,000"),
        ("batch=range(1,1000) seq_len=range(1,1000)", "998,001 cells"),
        ("shape=study seed=range(5000)", "120,000 cells"),
        ("memory_limit=16", "with its unit"),
        ("measure.timeout=nan", "seconds above 0"),
        ("measure.margin=3", "fraction below 1"),
        ("measure.samples=1,2", "cannot be swept"),
        ("mlflow.experiment=a,b", "cannot be swept"),
        ("memory_limit=1GB,2GB", "cannot be swept"),
        ("framework=tf accelerator=torchscript", "nothing is left to measure"),
        ("baseline=tf", "matches no setup"),
        ("baseline.framwork=tf", "Did you mean framework?"),
        ("model=tiny-bert weights=pretrained", "has no checkpoint"),
        ("model=gpt2 model.config.n_layers=2", "Did you mean n_layer?"),
        ("model=gpt2 weights=pretrained model.config.n_layer=2", "cannot change a checkpoint"),
        ("checkpoint=.", "is no model"),
        ("checkpoint=./nowhere", "neither a folder nor a Hub id"),
        ("python=/nowhere/python", "is no program"),
        ("interpreters.torhc=python", "Did you mean torch?"),
        ("hydra.sweep.dri=x", "hydra.sweep.dri"),
    ],
)
def test_bad_input_names_the_key_the_value_and_the_way_out(command, message):
    with pytest.raises(BadInput) as refusal:
        plan(command)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bach: 2", "Did you mean batch?"),
        ("batch: [1", "cannot read"),
        ("", "is empty"),
        ("measure:", "has no keys under it"),
        ("batch: 1,2", "batch=1,2 is not valid"),
        ("model: gpt2", "override /model: gpt2"),
        ("defaults: [{override /model: nothing}]", "nothing"),
        ("hydra: {sweeper: {params: {measure.samples: '1,2'}}}", "cannot be swept"),
    ],
)
def test_a_bad_preset_is_refused(tmp_path, text, message):
    write(tmp_path, "experiment/mine.yaml", text)
    with pytest.raises(BadInput) as refusal:
        plan("experiment=mine", tmp_path)
    assert message in str(refusal.value)

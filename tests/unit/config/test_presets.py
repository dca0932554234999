"""A preset means what it says, and a changed model never passes for the one it was made from."""

import pytest

from duelbench.config import stored
from duelbench.config.planning import plan_sweep
from duelbench.core.formats import FORMAT
from duelbench.errors import BadInput
from duelbench.sweep.launchers.slurm_queue import with_memory

SMALLER = "defaults: [gpt2]\nconfig:\n  n_layer: 2\n"


@pytest.fixture
def planned(tmp_path):
    def plan(files, *overrides):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return plan_sweep(overrides, [str(tmp_path)]).plan

    return plan


def first(*overrides):
    return plan_sweep(overrides).plan.cells[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["0123456", "1234e56", "1.10", "0x1f", "1_000", "12:30", "on", "7"]
)
def test_text_that_looks_like_a_number_stays_as_it_was_written(planned, text):
    preset = (
        f"checkpoint: a/b\nrevision: {text}\nenv:\n  A: {text}\nmlflow:\n  tags:\n    v: {text}\n"
    )
    grid = f"checkpoint: a/b\nhydra:\n  sweeper:\n    params:\n      revision: {text}\n"
    plan = planned({"experiment/e.yaml": preset, "experiment/g.yaml": grid}, "experiment=e")
    (cell,), (swept,) = plan.cells, planned({}, "experiment=g").cells
    assert {cell.workload.revision, swept.workload.revision} == {text}
    assert (cell.setup.env, plan.settings.tags) == ({"A": text}, {"v": text})


def test_a_padded_number_is_decimal_as_on_the_command_line(planned):
    (cell,) = planned({"shape/s.yaml": "batch: 010\nseq_len: 0128\n"}, "shape=s").cells
    assert cell.workload.shape == "10x128"


@pytest.mark.parametrize(
    "text",
    [
        "batch: 1\nseq_len: 8\nbatch: 2\n",
        "batch: 1\nseq_len: 8\n'batch': 2\n",
        "measure: {samples: 1}\nseq_len: 8\nmeasure.samples: 2\n",
        "model: {config: {id2label: {1: a,\n\n  1: b}}}\n",
    ],
)
def test_a_repeated_key_is_refused_with_its_lines(planned, text):
    with pytest.raises(BadInput, match="twice, in lines 1 and 3"):
        planned({"experiment/e.yaml": text}, "experiment=e")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["gpt2.yaml", "gpt2.YAML", "gpt2.yml", "gpt2.yaml.txt", "GPT2.yaml"]
)
@pytest.mark.parametrize("default", ["gpt2", "gpt2.yaml", "/model/gpt2"])
def test_a_file_with_a_built_ins_name_adjusts_it_and_is_logged_as_changed(planned, name, default):
    (cell,) = planned({f"model/{name}": SMALLER.replace("gpt2", default)}, "model=gpt2").cells
    assert cell.workload.model.lower() == "gpt2[n_layer=2]"
    assert cell.workload.config == first("model=gpt2").workload.config | {"n_layer": 2}


@pytest.mark.parametrize("default", ["tiny-gpt2.yaml", "tiny-gpt2.yml", "tiny-gpt2"])
def test_a_default_with_its_suffix_keeps_the_overrides_below_it(planned, default):
    files = {
        "model/mine.yaml": f"defaults: [{default}]\nconfig:\n  n_layer: 7\n",
        "experiment/e.yaml": "defaults:\n  - override /model: mine.yaml\n",
    }
    (cell,) = planned(files, "experiment=e").cells
    assert (cell.workload.model, cell.workload.config["n_layer"]) == ("mine", 7)


@pytest.mark.parametrize("folder", ["models", "Model", "Models"])
@pytest.mark.parametrize("name", ["gpt2", "mine"])
def test_a_preset_in_a_misnamed_folder_is_not_passed_over(planned, folder, name):
    with pytest.raises(BadInput, match="Rename its folder to model"):
        planned({f"{folder}/{name}.yaml": SMALLER}, f"model={name}")
    assert planned({}, "model=tiny-bert").cells  # the folder may be some other program's


def test_two_files_for_one_preset_are_refused(planned):
    with pytest.raises(BadInput, match="are both the preset gpt2"):
        planned({"model/gpt2.yaml": SMALLER, "model/gpt2.yml": SMALLER}, "model=gpt2")


@pytest.mark.slow
def test_an_experiment_that_changes_a_built_in_renames_it(planned):
    files = {"experiment/e.yaml": "model:\n  config:\n    n_layer: 2\n"}
    (cell,) = planned(files, "experiment=e", "model=gpt2").cells
    assert cell.id == first("model=gpt2", "model.config.n_layer=2").id
    (cell,) = planned(files, "experiment=e", "model=gpt2", "model.config.n_layer=3").cells
    assert cell.workload.model == "gpt2[n_layer=3]"


@pytest.mark.parametrize("name", ["gpt2", "small"])
def test_a_presets_changes_are_not_dropped_for_pretrained_weights(planned, name):
    with pytest.raises(BadInput, match="n_layer=2 cannot change a checkpoint"):
        planned({f"model/{name}.yaml": SMALLER}, f"model={name}", "weights=pretrained")


def test_a_nested_setting_changes_that_setting_alone(planned):
    files = {"model/m.yaml": "config:\n  model_type: gemma3\n  text_config: {a: 1, b: 2}\n"}
    overrides = "model.config.text_config.a=3,4", "+model.config.vision_config.c=5"
    configs = [cell.workload.config for cell in planned(files, "model=m", *overrides).cells]
    assert [config["text_config"] for config in configs] == [{"a": 3, "b": 2}, {"a": 4, "b": 2}]
    assert configs[0]["vision_config"] == {"c": 5}


@pytest.mark.slow
def test_a_source_is_in_the_id_only_where_it_is_not_the_built_ins():
    usual = "model=gpt2", "weights=pretrained"
    plain, same, a, b = (
        first(*usual, *more)
        for more in (
            [],
            ["model.source=openai-community/gpt2"],
            ["model.source=a/a"],
            ["model.source=b/b"],
        )
    )
    assert plain.id == same.id == "33f08e8047ad673e" and len({plain.id, a.id, b.id}) == 3
    assert first("model=gpt2", "model.source=a/a").id == first("model=gpt2").id
    assert "model.source is not used" in plan_sweep(["model.source=a/a"]).notes[0]


def test_a_cell_that_was_stored_before_sources_were_hashed_keeps_its_id():
    plan = plan_sweep(["model=gpt2", "weights=pretrained", "model.source=a/a"]).plan
    document = stored.dump_cell(plan.cells[0], plan.settings)
    assert document["format"] == FORMAT and stored.load_cell(document).id == plan.cells[0].id
    del document["cell"]["source_in_id"]
    assert stored.load_cell(document | {"format": 1}).id == "33f08e8047ad673e"


@pytest.mark.parametrize(
    "typed",
    [
        "+hydra.sweeper.params={batch:'1,2',seq_len:4}",
        "hydra.sweeper.params.batch=1,2",
        "+hydra.sweeper.params.batch='1,2'",
    ],
)
def test_a_typed_sweeper_grid_sweeps(typed):
    assert [c.workload.shape for c in plan_sweep([typed, "seq_len=8"]).plan.cells] == ["1x8", "2x8"]


def test_quoted_values_in_a_typed_sweeper_grid_are_swept_as_they_are():
    cells = plan_sweep(["+hydra.sweeper.params.env.A='a b','c,d'"]).plan.cells
    assert [cell.setup.env for cell in cells] == [{"A": "a b"}, {"A": "c,d"}]


@pytest.mark.parametrize("digits", [400, 5000])
@pytest.mark.parametrize(
    "typed",
    [
        "batch={}",
        "batch=range(1,{})",
        "measure.timeout={}",
        "memory_limit={}GB",
        "model.config.dim={}",
    ],
)
def test_a_huge_number_is_bad_input(planned, typed, digits):
    with pytest.raises(BadInput, match="too large"):
        plan_sweep([typed.format("9" * digits)])
    with pytest.raises(BadInput):
        planned({"shape/s.yaml": f"measure:\n  timeout: {'9' * digits}\n"}, "shape=s")


@pytest.mark.slow
@pytest.mark.parametrize("key", ["mem_gb=16", "mem_per_cpu=4G"])
def test_memory_that_is_asked_for_replaces_the_slurm_presets_whole_node(key):
    def submitted(*overrides):
        return with_memory(plan_sweep(["hydra/launcher=slurm", *overrides]).launcher.options)

    assert submitted()["additional_parameters"] == {"exclusive": True, "mem": 0}
    assert submitted(f"hydra.launcher.{key}")["additional_parameters"] == {"exclusive": True}
    with pytest.raises(BadInput, match="both set the job's memory"):
        submitted(f"hydra.launcher.{key}", "hydra.launcher.additional_parameters.mem=8G")

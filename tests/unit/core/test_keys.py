"""Each key is declared once, and everything else follows from that."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from duelbench import cli
from duelbench.config.planning import plan_sweep
from duelbench.core.keys import Setup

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


def test_a_models_config_that_could_not_be_stored_is_refused(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/odd.yaml").write_text("name: odd\nconfig: {model_type: x, a: !!binary aGk=}")
    with pytest.raises(cli.BadInput, match=r"model=odd: .* bytes"):
        plan_sweep(["model=odd"], [str(tmp_path)])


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

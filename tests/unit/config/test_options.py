"""``options.*`` and modes, as backends declare them. test_contract.py runs the built-in ones."""

import pytest
from place import PRESETS

from duelbench.config.planning import plan_sweep
from duelbench.errors import BadInput


def labels(command):
    return [cell.label for cell in plan_sweep(command.split(), [str(PRESETS)]).plan.cells]


def test_an_option_is_dropped_with_a_note_for_a_framework_that_lacks_it():
    planned = plan_sweep(["framework=torch,tf", "options.attention=eager,SDPA"])
    assert [cell.label for cell in planned.plan.cells] == [
        "torch-eager-attention.eager", "torch-eager-attention.sdpa", "tf-graph",
    ]  # fmt: skip
    assert "options.attention for tf" in planned.notes[0]


def test_the_note_on_what_was_dropped_is_told_from_the_others():
    paired = plan_sweep(["framework=torch,tf", "accelerator=none,xla", "model.source=a/a"])
    assert paired.dropped == paired.notes[:1] == ["Dropped torch with xla (no such pairing)."]
    assert len(paired.notes) == 2
    repeated = plan_sweep(["batch=1,1"])
    assert (repeated.dropped, repeated.notes) == ([], ["Dropped 1 duplicate cell."])


@pytest.mark.slow
def test_an_options_default_is_the_released_cell_and_can_be_the_baseline():
    command = "device=cuda options.tf32=true,false baseline.options.tf32=false"
    off, on = plan_sweep(command.split()).plan.cells
    assert off.id == plan_sweep(["device=cuda"]).plan.cells[0].id != on.id


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("options.atention=eager", "Did you mean attention?"),
        ("options.attention=flash", "Choose from: eager, sdpa"),
        ("options.attention=eager framework=tf,ort", "tf has no such option"),
        ("options.tf32=true", "It needs device=cuda"),
        ("+framework.modes.xla=xla accelerator=xla", "TorchBackend has no mode xla"),
        ("framework=tf +framework.modes.compile=compile accelerator=compile", "has no mode"),
        ("+framework.options.x=[1] options.x=1", "has no such option"),
        ("framework=tunable options.level=3", "Choose from: 1, 2"),
    ],
)
def test_what_a_backend_does_not_declare_is_refused(command, message):
    with pytest.raises(BadInput) as refusal:
        labels(command)
    assert message in str(refusal.value)


def test_an_outside_backend_keeps_the_modes_of_its_yaml():
    assert labels("framework=scripted +framework.modes.eager=own accelerator=eager,xla") == [
        "scripted-own", "scripted-xla",
    ]  # fmt: skip

import numpy as np
import pytest

from duelbench.catalog.precisions import BFLOAT16, FLOAT32
from duelbench.config.planning import plan_sweep
from duelbench.measure.checks.outputs import (
    check_close,
    check_finite,
    check_usable,
    distance_of,
    output_error,
    reference_for,
    references_for,
)
from duelbench.measure.workers.process import Failure
from duelbench.protocol import packing
from duelbench.worker import digest


def hidden(array):
    return packing.pack({"last_hidden_state": array})


def generated(tokens, logits):
    return packing.pack(digest.generation(np.array([tokens]), [np.array(logits, float)], 3))


def test_the_error_is_relative():
    values = np.random.default_rng(0).normal(size=(4, 512, 64)) * 1000
    assert output_error(hidden(values * 1.01), hidden(values)) == pytest.approx(0.01, rel=1e-3)


def test_one_wrong_channel_of_a_large_output_is_seen():
    values = np.ones((8, 256, 1024))
    wrong = values.copy()
    wrong[:, :, 77] = 0
    assert output_error(hidden(wrong), hidden(values)) > FLOAT32.tolerance


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_value_that_is_not_finite_is_a_mismatch(bad):
    values = np.ones(10 * packing.MOST_VALUES)
    values[12345] = bad
    with pytest.raises(Failure, match="NaN or infinity"):
        check_finite(hidden(values))


def trained(**gradients):
    return packing.pack({"loss": np.array(5.3), "gradients": digest.gradients(gradients.items())})


def test_gradients_are_compared_by_name_whatever_the_loss():
    a, b = np.random.default_rng(0).normal(size=(2, 300, 300))
    reference = trained(a=a, b=b)
    assert output_error(trained(b=b, unused=0 * a, a=a), reference) < 1e-6
    for wrong in (trained(a=a), trained(a=b, b=a), trained(a=a.T, b=b), trained(a=a * 2, b=b * 2)):
        assert output_error(wrong, reference) > BFLOAT16.training_tolerance


@pytest.mark.parametrize(
    ("grid", "passes", "fails"),
    [
        ("task=forward", 9e-5, 2e-4),
        ("task=train", 2e-4, 2e-3),
        ("task=train dtype=bfloat16", 0.23, 0.5),
        ("task=train device=cuda options.tf32=true", 0.05, 0.2),
    ],
)
def test_gradients_get_the_room_that_correct_ones_need(grid, passes, fails):
    (cell,) = plan_sweep(grid.split()).plan.cells
    check_close(passes, cell, "")
    with pytest.raises(Failure, match="allows"):
        check_close(fails, cell, "")


@pytest.mark.parametrize(
    ("task", "whole", "lacking", "cure"),
    [
        ("train", trained(a=np.ones(3)), "gradients", "digest.gradients"),
        ("train", trained(a=np.ones(3)), "loss", "return loss"),
        ("generate", generated([0], [[9, 1, 0, 0]]), "top_logits", "digest.generation"),
    ],
)
def test_outputs_without_what_the_task_compares_are_an_error(task, whole, lacking, cure):
    (cell,) = plan_sweep(["model=gpt2", f"task={task}"]).plan.cells
    check_usable(whole, cell)
    with pytest.raises(Failure, match=f"without the output {lacking}; .*{cure}") as raised:
        check_usable({name: whole[name] for name in whole.keys() - {lacking}}, cell)
    assert raised.value.status == "error"


def test_the_task_decides_how_outputs_are_compared_and_not_their_names():
    forward, generate = plan_sweep(["model=gpt2", "task=forward,generate"]).plan.cells
    reference = generated([0, 1], [[9, 1, 0, 0], [2, 8.00001, 8, 0]])
    near_tie = generated([0, 2], [[9, 1, 0, 0], [2, 8, 8.00001, 0]])
    assert distance_of(near_tie, reference, generate).error < FLOAT32.tolerance
    assert distance_of(near_tie, reference, forward).error == pytest.approx(1)


@pytest.mark.parametrize(
    ("grid", "label"),
    [
        ("framework=ort", "torch-eager"),
        ("framework=ort,torch", "torch-eager"),
        ("framework=ort device=cuda dtype=float16", "torch-eager"),
        ("framework=ort,tf accelerator=none,xla", "tf-graph"),
    ],
)
def test_an_exported_graph_is_never_the_reference(grid, label):
    assert reference_for(plan_sweep(grid.split()).plan.cells).label == label


@pytest.mark.parametrize(
    ("grid", "labels"),
    [
        ("framework=keras,torch,ort", ["keras-graph", "torch-eager", "torch-eager"]),
        ("framework=keras,ort", ["keras-graph", "torch-eager"]),
        ("framework=tf,torch dtype=bfloat16", ["tf-graph", "torch-eager"]),
    ],
)
def test_each_framework_of_a_sweep_offers_a_reference(grid, labels):
    cells = plan_sweep([*grid.split(), "task=predict"]).plan.cells
    assert [cell.label for cell in references_for(cells)] == labels


def test_another_shape_is_a_mismatch():
    with pytest.raises(Failure, match=r"\[2, 3\]"):
        output_error(hidden(np.ones((2, 3))), hidden(np.ones((3, 2))))


def test_generation_may_part_at_a_near_tie_but_nowhere_else():
    reference = generated([0, 1, 3], [[9, 1, 0, 0], [2, 8.00001, 8, 0], [0, 1, 2, 7]])
    near_tie = generated([0, 2, 0], [[9, 1, 0, 0], [2, 8, 8.00001, 0], [5, 1, 1, 1]])
    wrong_choice = generated([1, 1, 3], [[9, 1, 0, 0], [2, 8.00001, 8, 0], [0, 1, 2, 7]])
    wrong_logits = generated([0, 1, 3], [[9, 1, 0, 0], [2, 8.00001, 8, 0], [0, 1, 2, 9]])
    assert output_error(near_tie, reference) < FLOAT32.tolerance
    assert output_error(wrong_choice, reference) > BFLOAT16.tolerance
    assert output_error(wrong_logits, reference) > BFLOAT16.tolerance

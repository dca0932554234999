"""Which cells can be handed over."""

from dataclasses import replace

import pytest

from duelbench.config.planning import plan_sweep


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "cause"), [("framework=tf", "framework=tf"), ("framework=ort", "random weights")]
)
def test_only_real_weights_in_the_three_engines_are_handed_over(keys, cause):
    from duelbench.deploy.handing import refusal_of

    (cell,) = plan_sweep([keys, "task=predict"]).plan.cells
    assert cause in refusal_of(cell)
    real = replace(cell, workload=replace(cell.workload, weights="pretrained"))
    assert (refusal_of(real) is None) == (keys == "framework=ort")

"""``options.fusions`` fuses attention wherever the fused kernel computes the same."""

import sys

import pytest
import tiny_heads
from probe import SMALL, TRANSFORMERS_4, TWO_SHAPES, job, ok, run

from duelbench.measure.checks.outputs import output_error

pytestmark = pytest.mark.slow
FUSED = {"fusions": "true"}


def fuses_attention(answer):
    return "1 Attention" in answer["facts"]["fused_operators"]


@pytest.mark.parametrize("python", [sys.executable, TRANSFORMERS_4], ids=["5", "4"])
def test_a_head_on_padded_rows_is_fused_under_both_versions(python):
    """All biases of this checkpoint are equal, so its export shares one among the layers."""
    home = tiny_heads.home()
    ours = ok(run("ort", tiny_heads.job_for_int8(home, "graph", options=FUSED), python))
    theirs = ok(run("torch", tiny_heads.job_for_int8(home, "eager")))
    assert fuses_attention(ours) and output_error(ours["outputs"], theirs["outputs"]) < 1e-4


@pytest.mark.parametrize(
    ("config", "is_fused"),
    [
        (SMALL["distilbert"], True),
        (SMALL["roberta"], True),
        (SMALL["bert"] | {"is_decoder": True}, False),
    ],
    ids=["distilbert", "roberta", "causal bert"],
)
def test_only_plain_attention_is_fused_and_every_shape_keeps_its_outputs(config, is_fused):
    ok(fused := run("ort", job(config, "graph", TWO_SHAPES, options=FUSED)))
    assert fuses_attention(fused[0]) == is_fused
    for ours, theirs in zip(fused, run("torch", job(config, "eager", TWO_SHAPES)), strict=True):
        assert output_error(ours["outputs"], theirs["outputs"]) < 1e-5

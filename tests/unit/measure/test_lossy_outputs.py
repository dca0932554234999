"""What a lossy setup's outputs are held against, and how."""

from dataclasses import replace

import numpy as np
import pytest

from duelbench.config.planning import plan_sweep
from duelbench.measure.checks import outputs
from duelbench.protocol import packing
from duelbench.worker import digest

ON_DATA = "model=tiny-bert task=predict data=sample"


@pytest.mark.parametrize(
    "command", ["dtype=int8", "framework=openvino,torch dtype=int8_static,int8 " + ON_DATA]
)
def test_the_reference_is_never_lossy(command):
    cells = plan_sweep(command.split()).plan.cells
    assert outputs.reference_for(cells).label == "torch-eager"
    outside = replace(cells[-1].setup, framework="mine", dtype="float32", has_lossy_backend=True)
    reference = outputs.reference_for([replace(cells[-1], setup=outside)])
    assert reference.label == "torch-eager" and not reference.setup.is_lossy


def test_the_least_alike_output_decides():
    theirs = packing.pack({"a": np.array([100.0, 0]), "b": np.array([1.0, 0])})
    ours = packing.pack({"a": np.array([50.0, 0]), "b": np.array([3.0, 4])})
    assert outputs.output_cosine(ours, theirs) == pytest.approx(0.6)
    assert outputs.output_cosine(packing.pack({"a": np.zeros(2), "b": np.ones(2)}), theirs) == 0


def test_a_generator_of_other_words_is_unlike_however_alike_its_sorted_logits_are():
    def generated(logits):
        return packing.pack(digest.generation(logits.argmax(axis=-1), logits))

    chance = np.random.default_rng(0)
    logits = 3 * chance.standard_normal((2, 5, 1000)) - 80
    near, other = logits + 0.1 * chance.standard_normal(logits.shape), logits[..., ::-1]
    assert outputs.output_cosine(generated(near), generated(logits)) > 0.98
    assert outputs.output_cosine(generated(other), generated(logits)) < 0.2

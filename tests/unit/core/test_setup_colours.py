"""Setups that usually race each other differ in colour."""

import pytest
from place import FRAMEWORK_YAMLS

from duelbench.core.colours import colour_of


@pytest.mark.parametrize("ending", ["", "-cuda", "-cuda-bf16", "-t4", "@gpt2"])
def test_the_built_in_setups_differ_in_colour(ending):
    modes = "torch-eager torch-torchscript torch-compile tf-eager tf-graph tf-xla ort-graph"
    assert len({colour_of(mode + ending) for mode in modes.split()}) == 7


def test_no_two_plain_setups_share_a_colour():
    presets = FRAMEWORK_YAMLS.values()
    labels = {f"{one['name']}-{mode}" for one in presets for mode in one["modes"].values()}
    assert len(set(map(colour_of, labels))) == len(labels)

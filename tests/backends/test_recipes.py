"""Both engines' recipes for int8, and weights in blocks, on models with planted outliers."""

import functools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import probe
import pytest
import shared
import tiny_heads
import tiny_media
from own_code import NET, OWN, QUICKLY
from place import ROOT
from safetensors.numpy import load_file, save_file
from tiny_heads import TEXTS

from duelbench.measure.checks import outputs
from duelbench.protocol import telemetry

pytestmark = pytest.mark.slow

FUSED = {"fusions": "true"}
_ATTENTION = "bert.encoder.layer.0.attention"
_BLOCK = "resnet.encoder.stages.0.layers.0.layer"


def plant(source, target, makers, reader):
    """Copy a model, with one channel 200 times as large and its reader's weights as much smaller.

    In floats, the copy computes what the original does.
    """
    shutil.copytree(source, target)
    weights = load_file(target / "model.safetensors")
    for name in makers:
        weights[name][1] *= 200
    weights[reader][:, 1] /= 200
    save_file(weights, target / "model.safetensors", {"format": "pt"})


def tell_biases_apart(file):
    """They start as zeros, which an export merges, so that OpenVINO loses their layers' names."""
    weights = load_file(file)
    chance = np.random.default_rng(0)
    for name in sorted(weights):
        if name.endswith(".bias"):
            weights[name] += chance.normal(scale=0.01, size=weights[name].shape)
    save_file(weights, file, {"format": "pt"})


@pytest.fixture(scope="module")
def planted():
    def write(folder):
        values = [f"{_ATTENTION}.self.value.{part}" for part in ("weight", "bias")]
        reader = f"{_ATTENTION}.output.dense.weight"
        plant(tiny_heads.home() / "nli", folder / "nli", values, reader)
        tell_biases_apart(folder / "nli/model.safetensors")
        gains = [f"{_BLOCK}.0.normalization.{part}" for part in ("weight", "bias")]
        reader = f"{_BLOCK}.1.convolution.weight"
        plant(tiny_media.home() / "resnet", folder / "resnet", gains, reader)

    return shared.folder("planted", write)


@functools.cache
def outputs_of_pytorch(home):
    return probe.ok(probe.run("torch", tiny_heads.job_for_int8(home, "eager")))["outputs"]


def text_cell(framework, home, dtype, options):
    """Return the cell's tags, and the error of its outputs against PyTorch's."""
    ours = probe.ok(probe.run(framework, tiny_heads.job_for_int8(home, "graph", dtype, options)))
    return ours["facts"], outputs.output_error(ours["outputs"], outputs_of_pytorch(home))


@pytest.mark.parametrize(
    ("framework", "dtype", "options"),
    [("ort", "int8", FUSED), ("ort", "int8_static", {}), ("openvino", "int8_static", {})],
)
def test_smoothing_cures_an_outlier_and_mixing_names_its_floats(planted, framework, dtype, options):
    (plain, plain_error), (smooth, smooth_error), (mixed, mixed_error) = (
        text_cell(framework, planted, dtype, options | {"recipe": recipe})
        for recipe in ("plain", "smooth", "mixed")
    )
    assert [facts["recipe"] for facts in (plain, smooth, mixed)] == ["plain", "smooth", "mixed"]
    assert max(smooth_error, mixed_error) < plain_error / 3
    # The fused attention does most harm, and is too large a share of this model to stay in floats.
    if options != FUSED:
        assert mixed_error < smooth_error
    assert smooth["int8_products"] == "8 of 8" and "float_layers" not in smooth
    # PyTorch knows each of them by that name, and the engine ran just those in floats.
    in_floats = mixed["float_layers"].split(", ")
    weights = load_file(planted / "nli/model.safetensors")
    assert all(weights[f"{name}.weight"].ndim == 2 for name in in_floats)
    assert mixed["int8_products"] == f"{8 - len(set(in_floats))} of 8"


def test_smoothing_cures_an_outlier_between_convolutions(planted):
    def cell(framework, home, mode, **fields):
        images = tiny_media.home() / "images"
        job = tiny_media.job(home, "resnet", mode, [5], folder=images, **fields)
        return probe.ok(probe.run(framework, job))

    theirs = cell("torch", tiny_media.home(), "eager")
    plain, smooth = (
        cell("ort", planted, "graph", dtype="int8_static", options={"recipe": recipe})
        for recipe in ("plain", "smooth")
    )
    errors = [outputs.output_error(ours["outputs"], theirs["outputs"]) for ours in (plain, smooth)]
    assert errors[1] < errors[0] / 3 and smooth["facts"]["int8_share"] == "1"


def test_blocks_reach_the_weights_inside_a_fused_attention():
    facts, error = text_cell("ort", tiny_heads.home(), "int8_blocks", FUSED)
    assert facts["int8_products"] == "8 of 8" and "8 MatMulNBits" in facts["engine_precision"]
    assert "int8_weight_bits" not in facts  # for which a handed-over script would ask for VNNI
    assert 1e-4 < error < 0.1


def test_a_mixed_graph_is_built_anew_byte_for_byte_and_handed_over(here):
    shutil.copytree(tiny_heads.home() / "classifier", "model")
    (here.folder / "texts.txt").write_text("\n".join(TEXTS))
    model = ["checkpoint=model", "task=predict", "data=texts.txt", "cache_dir=cache"]
    setup = ["framework=ort", "dtype=int8", "options.fusions=true", "options.recipe=smooth,mixed"]
    here(*model, *setup, "measure.samples=1", "measure.warmup=0")
    (mixed,) = (run for run in here.runs() if run.data.tags.get("recipe") == "mixed")
    assert mixed.data.metrics["calibration_rows"] == 7
    assert len(list(here.folder.glob("cache/graphs/ort_fused_smooth-*/model.onnx"))) == 1
    (measured,) = here.folder.glob("cache/graphs/*mixed*/model.onnx")
    graph = measured.read_bytes()
    for folder in here.folder.glob("cache/graphs/*smooth*/"):
        shutil.rmtree(folder)
    here("export", mixed.info.run_id, "out")
    assert (here.folder / "out/model/model.onnx").read_bytes() == graph


@pytest.mark.parametrize(("framework", "dtype"), [("ort", "int8"), ("openvino", "int8_static")])
def test_a_module_is_smoothed_on_its_own_examples(here, framework, dtype):
    (here.folder / "net.py").write_text(NET)
    here(*OWN, *QUICKLY, f"framework={framework}", f"dtype={dtype}", "options.recipe=mixed")
    tags = here.runs()[-1].data.tags
    assert (tags["status"], tags["recipe"]) == ("ok", "mixed")
    assert tags["smoothed_products"].endswith(" of 2") and float(tags["int8_share"]) > 0


@pytest.fixture(scope="module")
def graphs():
    """What the recipes made of each graph in ``tiny_graphs.py``."""

    def write(folder):
        command = [sys.executable, ROOT / "tests/support/tiny_graphs.py", folder]
        variables = os.environ | telemetry.switches()
        with (folder / "found.json").open("w") as file:
            subprocess.run(command, stdout=file, env=variables, check=True)

    return json.loads((shared.folder("graphs", write) / "found.json").read_text())


@pytest.mark.parametrize(
    ("name", "is_folded"),
    [("norm", True), ("relu", True), ("groups", True), ("shared", True),
     ("residual", False), ("softplus", False)],
)  # fmt: skip
def test_scales_are_folded_only_where_that_is_exact(graphs, name, is_folded):
    found = graphs[name]
    assert not found["smoothed_products"].startswith("0 ") and found["error"] < 1e-5
    assert (found["multiplications"] == 0) == is_folded


@pytest.mark.parametrize("name", ["fragile per call", "fragile static"])
def test_mixed_keeps_just_the_layer_that_does_the_harm(graphs, name):
    smooth, mixed = graphs[name]["smooth"], graphs[name]["mixed"]
    assert mixed["float_layers"] == "layer3" and mixed["error"] < smooth["error"] / 3


@pytest.mark.parametrize(
    ("name", "in_int8"),
    [
        ("Conv static", "QLinearConv"),
        ("Gemm static", "QGemm"),
        ("Gemm per call", "DynamicQuantizeMatMul"),
    ],
)
def test_a_float_layer_and_its_int8_neighbours_each_keep_their_type(graphs, name, in_int8):
    assert graphs[name]["float_layers"] == "layer2" and graphs[name]["kernels"][in_int8] == 2


def test_a_graph_that_lost_pytorchs_outputs_is_not_quantised(graphs):
    assert "is not PyTorch's" in graphs["wrong"]

"""Chains of passes in real engines: what they share, what a subclass adds, and what keys hold."""

import os
from pathlib import Path
from unittest import mock

import numpy as np
import probe
import pytest
import shared
import tiny_heads
from place import PRESETS
from tiny_heads import job_for_int8 as job

from duelbench.catalog.precisions import INT8
from duelbench.catalog.recipes import PLAIN
from duelbench.core.inputs import Inputs
from duelbench.measure.checks import outputs
from duelbench.protocol import telemetry
from duelbench.protocol.job import Job
from duelbench.worker.graphs import keys
from duelbench.worker.graphs.chain import Graphs
from duelbench.worker.graphs.passes import Export
from duelbench.worker.process import helpers

with mock.patch.dict(os.environ):  # these packages switch PyTorch off for transformers
    from duelbench.worker.backends.openvino import passes as openvino
    from duelbench.worker.backends.ort import passes as ort

pytestmark = pytest.mark.slow
FUSED = {"fusions": "true"}
#: Makes a helper's call, and also returns the files of the modules of duelbench that it has loaded.
SPY = """
import importlib, sys

def call(job, function, *arguments):
    module, _, name = function.rpartition(".")
    returned = getattr(importlib.import_module(module), name)(job, *arguments)
    ours = [sys.modules[name] for name in sys.modules if name.split(".")[0] == "duelbench"]
    return returned, [module.__file__ for module in ours]
"""


@pytest.fixture(scope="module")
def home():
    return tiny_heads.home()


def run_subclass(home, name, **fields):
    backend = {"backend": f"outside_ort.{name}", "backend_path": str(PRESETS)}
    outside = job(home, "graph", has_lossy_backend=True, modes={"none": "graph"}, **backend)
    return probe.run("ort", outside | fields)


def test_a_subclass_adds_a_pass_which_never_changes_the_cached_export(home, tmp_path):
    cache = {"cache_dir": str(tmp_path)}
    outside = probe.ok(run_subclass(home, "Quantized", **cache))
    facts = outside["facts"]
    assert "in int8" in facts["engine_precision"] and facts["quantized_by"] == "a pass"
    graph = tmp_path / "graphs" / facts["graph_id"] / "model.onnx"
    assert outside["model_bytes"] == graph.stat().st_size

    int8 = probe.ok(probe.run("ort", job(home, "graph", "int8", FUSED, **cache)))
    assert int8["facts"]["graph_cache"] == "partly warm"  # so it came from the same export
    floats = probe.ok(probe.run("ort", job(home, "graph", options=FUSED, **cache)))
    assert floats["facts"]["graph_cache"] == "warm"  # int8 was made from it
    eager = probe.ok(probe.run("torch", job(home, "eager")))
    assert outputs.output_error(floats["outputs"], eager["outputs"]) < 1e-4


def test_a_subclass_that_may_open_a_file_of_its_own_is_given_no_size(home):
    assert probe.ok(run_subclass(home, "OpensItsOwn"))["model_bytes"] is None


def test_a_graph_holds_no_path_of_the_code_that_exported_it(home):
    facts = probe.ok(probe.run("ort", job(home, "graph")))["facts"]
    (graph,) = shared.HOME.rglob(f"{facts['graph_id']}/model.onnx")
    assert facts["onnx_exporter"] == "dynamo"
    assert b"site-packages" not in graph.read_bytes()


@pytest.mark.parametrize("name", ["QuantizesItsCopy", "RewritesItsCopy", "OpensItsCopy"])
def test_a_subclass_that_expects_a_copy_of_the_graph_is_told_to_add_a_pass(home, name):
    (answer,) = run_subclass(home, name)
    assert answer["status"] in ("error", "unavailable") and "passes()" in answer["reason"]


def test_a_subclass_is_refused_a_task_that_its_engine_does_not_declare():
    backend = {"backend": "outside_ort.Quantized", "backend_path": str(PRESETS)}
    training = probe.job("bert", "graph", task="train", modes={"none": "graph"}, **backend)
    (answer,) = probe.run("ort", training)
    assert answer["status"] == "unsupported"
    assert answer["reason"] == "Quantized runs task=forward and task=predict, not task=train"


def test_a_key_holds_every_file_of_ours_that_the_helper_of_its_pass_loads(
    home, tmp_path, monkeypatch
):
    (tmp_path / "spy.py").write_text(SPY)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{os.environ['PYTHONPATH']}")
    for name, value in telemetry.switches().items():
        monkeypatch.setenv(name, value)
    loaded, call = [], helpers.call

    def spying(python, function, job, *arguments):
        returned, files = call(python, "spy.call", job, function, *arguments)
        loaded.append({Path(file).resolve() for file in files})
        return returned

    monkeypatch.setattr(helpers, "call", spying)
    model = {"source": str(home / "nli"), "task": "predict", "weights": "pretrained"}
    engine = Job(backend=probe.BACKENDS["ort"], mode="graph", scratch=str(tmp_path), **model)
    chains = [
        [ort.fusing("bert", "encoder"), *ort.quantizing(INT8, PLAIN)],
        [openvino.CONVERTING, *openvino.quantizing(PLAIN)],
    ]
    rows = Inputs(({"input_ids": np.arange(5, 13)[None]},), 1)
    for passes in chains:
        Graphs(engine, str(tmp_path), dict).get(Export("float32", is_traced=True), passes, rows)

    keyed = [keys.code_of_export(engine), *map(keys.code_of_pass, [*chains[0], *chains[1]])]
    for of_helper, of_key in zip(loaded, keyed, strict=True):
        assert of_helper and of_helper - set(of_key) == set()

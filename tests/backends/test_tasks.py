"""Training, generation and 16-bit dtypes, in every framework that can."""

import sys

import numpy as np
import pytest
from place import PRESETS
from probe import TRANSFORMERS_4, job, ok, run

from duelbench.catalog.precisions import PRECISIONS
from duelbench.measure.checks.outputs import (
    check_finite,
    output_error,
)
from duelbench.store.folder.cellfiles import samples_in
from duelbench.worker.models import training

SHAPES = {"forward": [(2, 8), (1, 13)], "train": [(2, 8)], "generate": [(2, 8, 5)]}
F32, BF16, F16 = "float32", "bfloat16", "float16"

# Framework, model, task, dtype, mode. A 4 after the framework means under transformers 4.
RUNS = [
    ("torch", "gpt2", "train", F32, "compile"),
    ("torch", "gpt2", "generate", F32, "compile"),
    *(("torch", model, "train", F32, "eager") for model in ("gpt2", "bert", "t5")),
    *(("tf", "gpt2", "train", F32, mode) for mode in ("eager", "xla")),
    *(("tf", model, "train", F32, "graph") for model in ("bert", "t5")),
    *(("tf", "gpt2", "generate", F32, mode) for mode in ("eager", "graph", "xla")),
    ("tf", "t5", "generate", F32, "xla"),
    *(("torch", model, "generate", F32, "eager") for model in ("gpt2", "t5")),
    *(("torch", "gpt2", task, dtype, "eager") for task in SHAPES for dtype in (BF16, F16)),
    *(("torch", model, "forward", BF16, "eager") for model in ("ctrl", "xlnet", "transfo-xl")),
    ("tf", "bert", "forward", BF16, "graph"),
    ("tf", "gpt2", "train", F16, "graph"),
    *(("ort", model, "forward", F32, "graph") for model in ("bert", "gpt2", "llama")),
    ("openvino", "gpt2", "forward", F32, "graph"),
    *(("ort4", model, "forward", F32, "graph") for model in ("bert", "gpt2")),
    *(("torch4", m, "forward", F32, "torchscript") for m in ("bert", "gpt2")),
    ("torch4", "bert", "forward", F32, "eager"),
    *(("torch4", m, task, F32, "eager") for m in ("gpt2", "t5") for task in ("train", "generate")),
]  # fmt: skip
UNSUPPORTED = {
    ("torch", "bert", "generate", F32, "eager"): "is an encoder",
    ("tf", "bert", "generate", F32, "graph"): "is an encoder",
    ("torch", "openai-gpt", "generate", F32, "eager"): "no KV cache",
    ("torch", "gpt2", "train", F32, "torchscript"): "TorchScript",
    ("tf", "ctrl", "forward", BF16, "graph"): "float32 positions",
    ("tf", "ctrl", "forward", F16, "graph"): "float32 positions",
    ("tf", "xlm", "forward", F16, "graph"): "float16 cannot hold",
    ("tf", "t5", "forward", F16, "graph"): "float16 cannot hold",
    ("tf", "transfo-xl", "forward", F16, "graph"): "float16 cannot hold",
    ("tf", "transfo-xl", "train", F32, "graph"): "another model",
    ("ort", "gpt2", "train", F32, "graph"): "task=predict and task=generate, not task=train",
    ("openvino", "gpt2", "generate", F32, "graph"): "and task=predict, not task=generate",
    ("ort", "transfo-xl", "forward", F32, "graph"): "cannot export",
    ("ort", "bert", "forward", BF16, "graph"): "bfloat16",
}


def reference_of(key):
    return "torch", key[1], key[2], F32, "eager"


def answers(key):
    framework, model, task, dtype, mode = key
    wish = job(model, mode, SHAPES[task], task=task, dtype=dtype)
    python = TRANSFORMERS_4 if framework.endswith("4") else None
    return run(framework.removesuffix("4"), wish, python)


def cases(keys):
    return pytest.mark.parametrize("key", keys, ids="-".join)


@pytest.mark.slow
@cases(RUNS)
def test_it_agrees_with_pytorch_in_float32_and_computes_in_its_dtype(key):
    dtype = key[3]
    assert dtype in ok(answers(key))["facts"]["compute_dtype"].split("+")
    for answer, reference in zip(answers(key), answers(reference_of(key)), strict=True):
        check_finite(answer["outputs"])
        error = output_error(answer["outputs"], reference["outputs"])
        assert error < PRECISIONS[dtype].tolerance
        assert dtype == F32 or error > 0


@pytest.mark.slow
@cases([key for key in RUNS if key[2] == "train"])
def test_training_moves_the_weights_by_adamws_steps(key):
    """Early on, AdamW moves a weight with a steady gradient by its learning rate per step."""
    answer = ok(answers(key))
    assert max(answer["moved"]) == pytest.approx(4 * training.LEARNING_RATE, rel=0.1)
    assert sum(distance > 0 for distance in answer["moved"]) >= len(answer["moved"]) - 2
    assert not answer["reusable"]


@pytest.mark.slow
@cases([key for key in RUNS if key[2] == "generate"])
def test_generation_gives_exactly_the_tokens_asked_for_and_times_the_first(key):
    answer = ok(answers(key))
    assert answer["outputs"]["tokens"]["shape"] == [2, 5]
    assert len(answer["first_token_ms"]) == len(answer["latency_ms"])


@pytest.mark.slow
@cases([(framework, "gpt2", "generate", F32, "eager") for framework in ("torch", "tf", "torch4")])
def test_generation_uses_the_cache(key):
    assert ok(answers(key))["fed"] == [8, 1, 1, 1, 1]


@pytest.mark.slow
@cases(UNSUPPORTED)
def test_a_known_limit_is_unsupported_with_its_reason(key):
    (answer,) = answers(key)
    assert answer["status"] == "unsupported" and UNSUPPORTED[key] in answer["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "dtype"), [("train", BF16), ("train", F32), ("generate", F32)])
def test_the_check_sees_frozen_layers_and_wrong_logits_in_the_timed_code(task, dtype):
    faulty = {"backend": "outside.Faulty", "backend_path": str(PRESETS), "modes": {"none": "eager"}}
    wish = job("gpt2", "eager", SHAPES[task], task=task, dtype=dtype, **faulty)
    found, reference = run("torch", wish), answers(("torch", "gpt2", task, F32, "eager"))
    assert (
        output_error(ok(found)["outputs"], ok(reference)["outputs"])
        > PRECISIONS[BF16].training_tolerance
    )


@pytest.mark.slow
@cases([key for key in RUNS if key[0].startswith(("ort", "openvino"))])
def test_an_ordinary_model_has_one_onnx_graph_for_every_shape(key):
    assert {answer["facts"]["exported_for"] for answer in answers(key)} == {"any shape"}
    assert {answer["facts"]["onnx_exporter"] for answer in answers(key)} == {"dynamo"}


@pytest.mark.slow
def test_each_worker_has_its_own_libraries():
    assert ok(answers(("ort", "bert", "forward", F32, "graph")))["modules"] == []
    assert ok(answers(("openvino", "gpt2", "forward", F32, "graph")))["modules"] == []
    for framework, major in {"ort": "5.", "ort4": "4."}.items():
        facts = ok(answers((framework, "bert", "forward", F32, "graph")))["facts"]
        assert facts["version.transformers"].startswith(major)


def latencies_in(samples):
    return np.array([sample.latency_ms for sample in samples_in(samples.encode())])


@pytest.mark.slow
def test_tasks_and_interpreters_in_one_sweep(here):
    pythons = f"python={TRANSFORMERS_4},{sys.executable}"
    grid = "model=tiny-gpt2 task=generate new_tokens=8 seq_len=8,1017 threads=1 measure.samples=6"
    here(pythons, *grid.split())
    assert here.statuses() == ["ok", "ok", "too_long", "too_long"]
    old, new = (run.data for run in here.runs()[:2])
    assert (old.tags["version.transformers"][0], new.tags["version.transformers"][0]) == ("4", "5")
    assert new.metrics["tokens_per_s"] == pytest.approx(8000 / new.metrics["latency_median_ms"])
    assert new.metrics["first_token_ms"] > 0
    was, now = (latencies_in(here.artifact(run, "samples.csv")) for run in here.runs()[:2])
    assert new.metrics["speedup"] == pytest.approx(np.median(was / now), rel=0.02)
    assert new.metrics["speedup_low"] < new.metrics["speedup"] < new.metrics["speedup_high"]
    assert (new.tags["baseline"], new.tags["paired"]) == (old.tags["setup"], "true")
    assert "version.transformers: 4" in here("compare", here.sweeps()[0]).text

"""int8 in each engine, on tiny checkpoints, and sweeps that share their graphs."""

import json
import platform
import shutil
from pathlib import Path

import numpy as np
import probe
import pytest
import tiny_heads
import warm
from safetensors.numpy import load_file, save_file
from tiny_heads import TEXTS
from tiny_heads import job_for_int8 as job

from duelbench.core.formats import FORMAT
from duelbench.measure.checks import outputs

FUSED, FROZEN = {"fusions": "true"}, {"freezing": "true"}
#: By the framework and a name: the mode, the dtype and the options.
SETUPS = {
    ("torch", "eager"): ("eager", "int8", {}),
    ("torch", "frozen"): ("compile", "int8", FROZEN),
    ("ort", "per call"): ("graph", "int8", {}),
    ("ort", "fused"): ("graph", "int8", FUSED),
    ("ort", "static"): ("graph", "int8_static", {}),
    ("ort", "fused static"): ("graph", "int8_static", FUSED),
    ("openvino", "static"): ("graph", "int8_static", {}),
    ("openvino", "streams"): ("graph", "int8_static", {"performance_hint": "throughput"}),
}
LONGFORMER = probe.SMALL["llama"] | {"model_type": "longformer", "attention_window": 4}
#: Weights beside the graph, as they are past 2 GB.
AS_IF_LARGE = "import duelbench.worker.graphs.files as files; files.MOST_INLINE_BYTES = 0"


@pytest.fixture(scope="module")
def home():
    return tiny_heads.home()


@pytest.fixture(scope="module")
def found(home):
    jobs = {framework: {} for framework, _ in SETUPS}
    for (framework, name), setup in SETUPS.items():
        jobs[framework][name] = job(home, *setup)
    forward = {"shapes": [(2, 8)], "dtype": "int8"}
    generate = {"shapes": [(2, 8, 4)], "task": "generate"}
    jobs["torch"] |= {
        "float": job(home, "eager"),
        "gpt2": probe.job("gpt2", "eager", dtype="int8", **generate),
        "float gpt2": probe.job("gpt2", "eager", **generate),
        "profiled": probe.job("bert", "compile", options=FROZEN, profile=True, **forward),
        "train": probe.job("bert", "eager", task="train", **forward),
        "traced": job(home, "torchscript", "int8"),
        "any length": job(home, "compile", options={"dynamic": "false"}),
        "one length": job(home, "compile", options={"dynamic": "false"}, padding="max_length"),
    }
    jobs["ort"]["unoptimised"] = job(
        home, "graph", "int8_static", {"graph_optimization": "disable"}
    )
    jobs["ort"]["by shape"] = probe.job(LONGFORMER, "graph", [(1, 64)], dtype="int8")
    jobs["torch"]["longformer"] = probe.job(LONGFORMER, "eager", [(1, 64)])
    streams = {"options": {"performance_hint": "throughput"}}
    jobs["openvino"] |= {
        "float streams": job(home, "graph", **streams),
        "fixed streams": job(home, "graph", padding="max_length", **streams),
        "bfloat16": job(home, "graph", "bfloat16"),
    }
    return probe.flattened({name: probe.lazily(name, own) for name, own in jobs.items()})


def adds_in_32_bits():
    """x86 does so only with VNNI. This asks the kernel, and not duelbench."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return platform.machine() != "x86_64" or "avx512_vnni" in flags or "avx_vnni" in flags


@pytest.mark.slow
@pytest.mark.parametrize("key", SETUPS, ids=" ".join)
def test_it_multiplies_in_int8_and_stays_near_the_floats(found, key):
    ours, theirs = probe.ok(found[key]), probe.ok(found["torch", "float"])
    facts, sides = ours["facts"], (ours["outputs"], theirs["outputs"])
    assert "in int8" in facts["engine_precision"]
    assert facts["int8_weight_bits"] == ("8" if adds_in_32_bits() else "7")
    assert facts["int8_products"] == ("5 of 8" if key[1] == "fused static" else "8 of 8")
    assert outputs.output_error(*sides) > 1e-3 and outputs.output_cosine(*sides) > 0.9
    assert np.mean(np.equal(ours["answers"], theirs["answers"])) >= 0.8


@pytest.mark.slow
def test_a_model_that_needs_a_graph_for_each_shape_has_it_quantised(found):
    ours, theirs = probe.ok(found["ort", "by shape"]), probe.ok(found["torch", "longformer"])
    assert ours["facts"]["exported_for"] == "1x64" and float(ours["facts"]["int8_share"]) > 0.9
    assert outputs.output_cosine(ours["outputs"], theirs["outputs"]) > 0.99


@pytest.mark.slow
def test_pytorchs_weights_shrink(found):
    int8, floats = (probe.ok(found["torch", name])["model_bytes"] for name in ("eager", "float"))
    linear_weights = 5 * 32 * 32 + 2 * 32 * 48
    assert floats - int8 == pytest.approx(3 * linear_weights, rel=0.2)


@pytest.mark.slow
def test_pytorchs_own_profile_shows_int8_in_the_compiled_model(found):
    ran = " ".join(probe.ok(found["torch", "profiled"])["ran"])
    assert ("qlinear" in ran or "_int_mm" in ran) and "addmm" not in ran and "aten::mm" not in ran


@pytest.mark.slow
def test_gpt2s_own_kind_of_layer_is_quantised_and_generates(found):
    ours, theirs = (probe.ok(found["torch", name]) for name in ("gpt2", "float gpt2"))
    assert ours["facts"]["int8_products"] == "5 of 5"
    assert outputs.output_cosine(ours["outputs"], theirs["outputs"]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "name", "status", "words"),
    [("torch", "train", "unsupported", "no gradients"),
     ("torch", "traced", "unsupported", "TorchScript"),
     ("torch", "any length", "unsupported", "padding=max_length"),
     ("ort", "unoptimised", "error", "no matrix product ran in int8")],
)  # fmt: skip
def test_what_would_not_be_as_it_is_named_is_not_timed(found, framework, name, status, words):
    (answer,) = found[framework, name]
    assert answer.get("status") == status and words in answer["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "name", "shapes"),
    [("openvino", "float streams", "dynamic"), ("openvino", "fixed streams", "fixed"),
     ("torch", "one length", "fixed")],
)  # fmt: skip
def test_rows_keep_their_answers_in_streams_and_in_a_short_last_batch(
    found, framework, name, shapes
):
    ours, theirs = probe.ok(found[framework, name]), probe.ok(found["torch", "float"])
    assert ours["answers"] == theirs["answers"] and ours["facts"]["shapes"] == shapes
    assert outputs.output_error(ours["outputs"], theirs["outputs"]) < 1e-4


@pytest.mark.slow
def test_openvino_computes_in_bfloat16_only_when_it_is_asked_to(found):
    assert probe.ok(found["openvino", "float streams"])["facts"]["compute_dtype"] == "float32"
    (answer,) = found["openvino", "bfloat16"]
    if "status" in answer:  # on a processor without it
        assert answer["status"] == "unsupported" and "bfloat16" in answer["reason"]
    else:
        error = outputs.output_error(answer["outputs"], found["torch", "float"][0]["outputs"])
        assert "bfloat16" in answer["facts"]["compute_dtype"] and 1e-4 < error < 0.1


@pytest.mark.slow
def test_weights_beside_the_graph_and_weights_of_7_bits_give_the_same_answers(
    home, found, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(AS_IF_LARGE)
    env = {"PYTHONPATH": f"{tmp_path}:{warm.SOURCE}", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    own = {"cache_dir": str(tmp_path)}
    for framework, name in (("ort", "fused"), ("openvino", "static")):
        wish = job(home, *SETUPS[framework, name], **own)
        answer = probe.ok(probe.run(framework, wish, env=env))
        assert answer["facts"]["int8_weight_bits"] == "7"
        assert ("maps weights" in " ".join(answer["notes"])) == (framework == "ort")
        assert outputs.output_cosine(answer["outputs"], found["torch", "float"][0]["outputs"]) > 0.9
    large = [file.parent.name for file in tmp_path.glob("graphs/*/model.onnx.data")]
    assert sorted(name.split("-")[0] for name in large) == ["onnx", "ort_fused", "ort_fused_int8"]


@pytest.mark.slow
def test_a_sweep_leaves_calibration_rows_out_and_the_next_one_builds_nothing(here, home):
    shutil.copytree(home / "classifier", "model")
    (here.folder / "texts.txt").write_text("\n".join(TEXTS))
    common = ["checkpoint=model", "task=predict", "data=texts.txt", "cache_dir=cache"]
    common += ["measure.samples=1", "measure.warmup=0", "padding=sorted"]
    sweep = [*common, "framework=torch,ort", "dtype=float32,int8_static", "batch=1,4"]

    def latest(tag, count):
        return [run.data.tags.get(tag) for run in here.runs()[-count:]]

    done = here(*sweep)
    assert here.statuses() == ["ok"] * 6 and "leaves out the 7 rows" in done.text
    for run in here.runs():
        assert (run.data.metrics["calibration_rows"], run.data.metrics["agreement_rows"]) == (7, 23)
        assert run.data.metrics["model_size_mb"] > 0.01
        assert run.data.metrics["agreement"] >= (0.8 if "lossy" in run.data.tags else 1)
    share = here.runs()[-1].data.metrics["agreement"]
    assert f"{int(share * 1e4) / 100:.2f}% agreement" in done.text
    assert json.loads((here.sweeps()[0] / "sweep.json").read_text())["format"] == FORMAT
    first = latest("graph_id", 6)
    assert len(set(first) - {None}) == 2  # for all batch sizes

    here(*sweep)
    assert latest("graph_id", 6) == first and set(latest("graph_cache", 6)) == {None, "warm"}

    static = [*common, "framework=ort", "dtype=int8_static"]
    here(*static, "seq_len=6,24")  # rows that are cut are other rows, even for a loaded worker
    assert latest("graph_cache", 2) == ["partly warm", "warm"]

    weights = load_file(file := "model/model.safetensors")
    save_file({name: -weight for name, weight in weights.items()}, file, {"format": "pt"})
    here(*common, "framework=ort")
    assert latest("graph_cache", 1) == ["cold"] and here.statuses()[-1] == "ok"

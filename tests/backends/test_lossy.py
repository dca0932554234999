"""Setups that change answers: how they are planned, checked and shown."""

from dataclasses import replace

import numpy as np
import pytest
from place import scripted

from duelbench.config.planning import plan_sweep
from duelbench.data.rows import Row, Rows
from duelbench.errors import BadInput
from duelbench.measure.checks import outputs
from duelbench.portable import processor
from duelbench.protocol import packing
from duelbench.protocol.job import Job
from duelbench.worker import digest
from duelbench.worker.graphs import precision
from duelbench.worker.graphs.chain import check_probe

ON_DATA = "model=tiny-bert task=predict data=sample"


def planned(command):
    found = plan_sweep(command.split())
    return [cell.label for cell in found.plan.cells], " ".join(found.notes)


@pytest.mark.slow
def test_each_framework_gets_the_kinds_of_int8_that_it_has():
    labels, notes = planned(f"{ON_DATA} framework=torch,tf,ort,openvino dtype=int8,int8_static")
    assert labels == [
        *("torch-eager-int8", "ort-graph-int8", "ort-graph-int8_static"),
        "openvino-graph-int8_static",
    ]
    assert "torch with int8_static, tf with int8, tf with int8_static, openvino with int8" in notes


@pytest.mark.slow
def test_an_option_goes_to_the_accelerators_that_have_it():
    labels, notes = planned("accelerator=none,torchscript,compile options.freezing=true")
    frozen = ["torch-torchscript-freezing.true", "torch-compile-freezing.true"]
    assert labels == ["torch-eager", *frozen] and "options.freezing for torch-eager" in notes


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("framework=ort dtype=int8_static", "needs data"),
        ("framework=tf dtype=float32,int8", "has no int8 on cpu"),
        ("framework=openvino dtype=int8", "It has: float32, bfloat16, float16, int8_static"),
        ("framework=ort dtype=int8 device=cuda", "has no int8 on cuda"),
        ("framework=openvino device=cpu,cuda", "does not run on cuda"),
        ("options.compile_mode=max-autotune", "needs accelerator=compile"),
        ("cache_limit=5", "with its unit"),
    ],
)
def test_what_no_setup_could_apply_is_bad_input(command, words):
    with pytest.raises(BadInput, match=words):
        planned(command)


@pytest.mark.parametrize(
    ("texts", "words"), [(range(15), "needs 16 or more"), ([0] * 40, "none would be left")]
)
def test_too_few_rows_to_calibrate_and_judge_are_bad_input(tmp_path, texts, words):
    (file := tmp_path / "few.txt").write_text("".join(f"text number {n}\n" for n in texts))
    with pytest.raises(BadInput, match=words):
        planned(f"model=tiny-bert task=predict data={file} framework=ort dtype=int8_static")


@pytest.mark.parametrize(("count", "taken"), [(16, 4), (99, 24), (2000, 100)])
def test_no_row_that_calibration_saw_is_judged_not_even_a_copy(count, taken):
    texts = ["x" * (number % (count - 5) + 1) for number in range(count)]
    chosen = tuple(Row(number, (text,), None, len(text)) for number, text in enumerate(texts))
    rows = Rows(chosen, count, chosen[0], "")
    seen = {texts[place] for place in rows.for_calibration(0)}
    judged = [texts[place] for place in rows.judged(rows.for_calibration(0))]
    assert len(seen) == taken and judged == [text for text in texts if text not in seen]
    assert max(map(len, seen)) > 0.7 * (count - 5) > 2 * min(map(len, seen))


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


@pytest.mark.parametrize("found", [np.ones(3) * 1.01, np.ones(2), np.full(3, np.nan)])
def test_a_float_graph_that_is_a_little_wrong_is_not_quantised(found):
    check_probe({"logits": np.ones(3) * 1.0001}, {"logits": np.ones(3)})
    with pytest.raises(RuntimeError, match="not quantised"):
        check_probe({"logits": found}, {"logits": np.ones(3)})


@pytest.mark.parametrize(
    ("machine", "flags", "cap", "bits"),
    [("x86_64", "avx2 avx512f", "", 7), ("x86_64", "avx2 avx_vnni", "", 8),
     ("x86_64", "avx512_vnni", "", 8), ("x86_64", "avx512_vnni", "avx2", 7),
     ("aarch64", "asimd", "", 8)],
)  # fmt: skip
def test_weights_lose_a_bit_only_where_products_would_overflow(
    monkeypatch, machine, flags, cap, bits
):
    monkeypatch.setattr(processor.platform, "machine", lambda: machine)
    monkeypatch.setattr(processor.Path, "read_text", lambda _: f"flags: sse2 {flags} bmi\n")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert processor.safe_weight_bits() == bits


@pytest.mark.slow
@pytest.mark.charts
def test_an_outside_backend_that_says_it_is_lossy_is_timed_and_marked_everywhere(here):
    slow_and_rough = {"call_ms_eager": 20, "scale_rough": 1.5}
    done = here(*scripted("framework=scripted,rough", "batch=1,2", **slow_and_rough))
    exact, rough = (run.data for run in here.runs()[:2] if run.data.params["batch"] == "1")
    assert rough.tags["status"] == "ok" and rough.tags["reference"] == exact.tags["setup"]
    assert (rough.metrics["output_error"], rough.metrics["output_cosine"]) == pytest.approx(
        (0.5, 1)
    )
    assert rough.tags["lossy"] == "true" and "lossy" not in exact.tags
    assert all("quality not measured" in rough.tags[n] for n in ("notes", "mlflow.note.content"))
    (folder,) = here.sweeps()
    markdown = here("report", folder, "--format", "markdown", "--max-latency", "1s").out
    for text in (done.text, markdown, (folder / "report.html").read_text()):
        assert "rough-rough (quality not measured) is" in " ".join(text.split())
    (best,) = (line for line in markdown.splitlines() if line.startswith("| 8 |"))
    assert "quality not measured" in best


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "scale", "status", "words"),
    [("float32", -1, "mismatch", "a cosine of -1"), ("float32", "nan", "mismatch", "NaN"),
     ("int8", 1, "error", "no matrix product ran in int8")],
)  # fmt: skip
def test_a_lossy_setup_that_is_broken_or_quantised_nothing_is_not_timed(
    here, dtype, scale, status, words
):
    setups = "framework=scripted,rough", f"dtype={','.join({'float32', dtype})}"
    here(*scripted(*setups, scale_rough=f"'{scale}'"), code=1)
    (failed,) = (run.data for run in here.runs() if run.data.tags["status"] != "ok")
    assert failed.tags["status"] == status and words in failed.tags["reason"]
    assert "latency_mean_ms" not in failed.metrics


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("module", [None, "net:build"])
def test_an_engine_may_show_no_product_only_for_a_module_in_float32(module, dtype):
    job = Job(backend="", mode="graph", scratch="", module=module, dtype=dtype)
    assert precision.lacks([], job) == ((module, dtype) != ("net:build", "float32"))
    assert precision.lacks([precision.Product("MatMul", "float16", 1)], job)
    assert not precision.lacks([precision.Product("MatMul", dtype, 1)], job)

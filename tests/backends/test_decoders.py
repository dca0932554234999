"""Decoders in ONNX Runtime, held against transformers' own ``generate``."""

import json
import shutil

import probe
import pytest
import tiny_decoders
import tiny_media
import warm
from probe import ok, run
from tiny_decoders import FAMILIES, NEW_TOKENS, PROMPTS, job

from duelbench.catalog.decoders import BUILDERS, ROTATABLE
from duelbench.data.rows import Row
from duelbench.measure.checks import agreement, outputs

pytestmark = pytest.mark.slow
ROWS = [Row(number, tuple(row), None, 0) for number, row in enumerate(PROMPTS, 1)]


def reference_of(name):
    return ok(run("torch", job(name, "eager")))["whole_answers"]


def led(name, framework="ort", mode="graph", **fields):
    """The setup's tags, and its figures along the reference's texts."""
    expected = reference_of(name)
    found = ok(run(framework, job(name, mode, [4], data={"led_by": expected}, **fields)))
    figures = agreement.agreement_of("generation", ROWS, found["whole_answers"], expected)
    return found["facts"], figures


def test_every_declared_type_of_model_is_tried():
    assert {model_type for model_type, _ in FAMILIES.values()} == set(BUILDERS)


@pytest.mark.parametrize("name", FAMILIES)
def test_float32_writes_what_transformers_does_alone_and_in_a_padded_batch(name):
    expected = tiny_decoders.expected()[name]
    assert min(map(len, expected)) < max(map(len, expected)) == NEW_TOKENS
    shapes, references = run("ort", job(name, "graph")), run("torch", job(name, "eager"))
    facts = ok(shapes)["facts"]
    for shape, reference in zip(shapes, references, strict=True):
        assert shape["answers"] == reference["answers"] == expected
        assert outputs.output_error(shape["outputs"], reference["outputs"]) < 1e-4
        assert len(shape["first_token_ms"]) == len(shape["latency_ms"])
    assert {facts[f"{part}_bits"] for part in ("weight", "head", "embedding", "cache")} == {"32"}


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3", "gemma3", "phi", "phi3.5"])
def test_fewer_bits_are_proven_and_diverge_more(name):
    (in_8, of_8), (in_4, of_4) = (led(name, dtype=f"int{bits}_blocks") for bits in (8, 4))
    for bits, facts in (("8", in_8), ("4", in_4)):
        assert (facts["weight_bits"], facts["head_bits"], facts["cache_bits"]) == (bits, bits, "32")
        assert (facts[f"int{bits}_share"], facts["block_size"]) == ("1", "32")
    assert 0 < of_8["kl_divergence_high"] < of_4["kl_divergence_low"] / 10
    assert of_4["kl_divergence"] < 0.3 and " at token " in of_4["first_departures"]


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - {"mistral", "gemma3", "phi3"}))
def test_8_bits_in_large_blocks_are_rotated_where_that_changes_no_score(name):
    """The rotated graph is held against PyTorch before it is quantised."""
    facts, figures = led(name, dtype="int8_blocks", options={"block_size": "128"})
    assert ("rotated" in facts) == (FAMILIES[name][0] in ROTATABLE)
    assert facts["block_size"] == "128" and figures["kl_divergence"] < 0.005


def test_larger_blocks_diverge_more_and_layers_kept_in_8_bits_less():
    plain = led("llama", dtype="int4_blocks")[1]["kl_divergence"]
    facts, figures = led("llama", dtype="int4_blocks", options={"block_size": "128"})
    assert facts["block_size"] == "128" and 3 * plain > figures["kl_divergence"] > plain
    facts, figures = led("llama", dtype="int4_blocks", options={"keep_int8": "50"})
    assert facts["weight_bits"] == "4+8" and facts["compute_dtype"] == "float32+int4+int8"
    assert facts["int8_layers"] and figures["kl_divergence"] < plain / 2


@pytest.mark.parametrize(
    ("framework", "mode", "dtype", "least", "most"),
    [
        ("ort", "graph", "float32", 0, 1e-6),
        ("torch", "eager", "float32", 0, 1e-6),
        ("torch", "eager", "bfloat16", 1e-6, 1e-2),
        ("jax", "jit", "float32", 0, 1e-6),
    ],
)
def test_every_framework_has_a_divergence(framework, mode, dtype, least, most):
    _, figures = led("llama", framework, mode, dtype=dtype)
    assert least <= figures["kl_divergence"] < most


def test_the_divergence_is_that_of_the_whole_vocabulary_along_the_references_text():
    """The oracle scores each whole text in one pass, with another model's weights."""
    code = """
import json, sys, torch, transformers as hub
home, prompts, texts = sys.argv[1], *map(json.loads, sys.argv[2:])
tokenizer = hub.AutoTokenizer.from_pretrained(f"{home}/llama")
models = [hub.AutoModelForCausalLM.from_pretrained(f"{home}/{n}") for n in ("llama", "llama3")]
steps = []
for (prompt,), text in zip(prompts, texts):
    chat = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)
    ids = torch.tensor([chat["input_ids"] + text[:-1]])
    p, q = (model(ids).logits[0, -len(text):].log_softmax(-1) for model in models)
    steps += (p.exp() * (p - q)).sum(-1).tolist()
print("KL", sum(steps) / len(steps))
"""  # noqa: E501
    expected = reference_of("llama")
    texts = json.dumps([answer["tokens"] for answer in expected])
    printed = warm.with_transformers("-c", code, tiny_decoders.home(), json.dumps(PROMPTS), texts)
    other = ok(run("ort", job("llama3", "graph", [4], data={"led_by": expected})))
    figures = agreement.agreement_of("generation", ROWS, other["whole_answers"], expected)
    exact = float(printed.split("KL ")[1].split()[0])
    assert exact > 0.1 and figures["kl_divergence"] == pytest.approx(exact, rel=0.05)


def test_random_ids_and_seeded_weights_need_no_folder():
    config = probe.SMALL["llama"] | {"hidden_size": 64}
    ours, theirs = (
        ok(run(framework, probe.job(config, mode, [(2, 8, 5)], task="generate")))
        for framework, mode in (("ort", "graph"), ("torch", "eager"))
    )
    assert outputs.output_error(ours["outputs"], theirs["outputs"]) < 1e-4
    assert "torch" not in ours["modules"]


@pytest.mark.parametrize(
    ("full_attention", "status", "reason"),
    [
        ({"rope_type": "linear", "factor": 8.0}, "error", "not PyTorch's, so it was not quantised"),
        ({"rope_type": "dynamic", "factor": 2.0}, "unsupported", "builder cannot write this model"),
    ],
)
def test_a_model_that_the_builder_gets_wrong_is_not_quantised(
    tmp_path, full_attention, status, reason
):
    """It would stretch the positions of every layer, and not only of those without a window."""
    folder = shutil.copytree(tiny_decoders.home() / "gemma3", tmp_path / "odd")
    config = json.loads((folder / "config.json").read_text())
    config["rope_parameters"]["full_attention"] |= full_attention
    (folder / "config.json").write_text(json.dumps(config))
    (failure,) = run("ort", job("gemma3", "graph", dtype="int8_blocks") | {"source": str(folder)})
    assert failure["status"] == status and reason in failure["reason"]


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_another_architecture_is_unsupported_by_its_name(name):
    (failure,) = run("ort", tiny_media.job(tiny_media.home(), name, "graph"))
    assert failure["status"] == "unsupported" and failure["reason"].endswith(f"not for {name}")


def test_rows_that_would_cross_into_long_rotation_are_refused():
    (failure,) = run("ort", job("phi3.5", "graph", [1], rows=[["ba " * 30]] * 4))
    assert failure["status"] == "unsupported" and "add seq_len=86" in failure["reason"]


def test_the_builder_is_unavailable_beside_transformers_4():
    on_ids = probe.job("llama", "graph", [(1, 8, 2)], task="generate")
    (failure,) = run("ort", on_ids, python=probe.TRANSFORMERS_4)
    assert failure["status"] == "unavailable" and "needs transformers 5" in failure["reason"]

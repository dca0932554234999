"""Checkpoints that differ from BERT and GPT-2 in how they are saved, built or called."""

import json
import shutil

import pytest
import shared
import warm
from probe import SMALL, TRANSFORMERS_4, job, lazily, ok

from duelbench.measure.checks.outputs import output_error

SIZES = {key: value for key, value in SMALL["llama"].items() if key != "model_type"}
DECODER = SIZES | {"num_key_value_heads": 2}
#: By the folder's name: the class that it is saved from, and its config.
KINDS = {
    "bigbird": ("BigBirdModel", SIZES | {"block_size": 2, "num_random_blocks": 1}),
    "longformer": ("LongformerModel", SIZES | {"attention_window": 4}),
    "mixtral": ("MixtralForCausalLM", DECODER | {"num_local_experts": 32}),
    "mamba": ("MambaForCausalLM", SIZES | {"state_size": 4}),
    "t5-encoder": ("T5EncoderModel", SMALL["t5"]),
    "t5-tagger": ("T5ForTokenClassification", SMALL["t5"]),
    "bart-decoder": ("BartForCausalLM", SMALL["bart"]),
    "dpr-context": ("DPRContextEncoder", SIZES),
    "marian": ("MarianMTModel", SMALL["bart"] | {"pad_token_id": 0, "decoder_start_token_id": 0}),
    "tuples": ("BertForMaskedLM", SIZES | {"torchscript": True, "return_dict": False}),
    "roberta": ("RobertaModel", SIZES | {"pad_token_id": 0}),
    "xlm-roberta": ("XLMRobertaModel", SIZES | {"pad_token_id": 3}),
    "canine": ("CanineModel", {key: SIZES[key] for key in SIZES if key != "vocab_size"}),
    "gptq": ("GPT2Model", SMALL["gpt2"] | {"quantization_config": {"quant_method": "gptq"}}),
    "homemade": ("GPT2Model", SMALL["gpt2"] | {"quantization_config": {"quant_method": "mine"}}),
}
SAVE = """
import json, sys
import transformers

transformers.set_seed(0)
for name, (kind, settings) in json.loads(sys.argv[2]).items():
    kind, folder = getattr(transformers, kind), f"{sys.argv[1]}/{name}"
    settings.pop("model_type", None)
    kind(kind.config_class(**settings)).save_pretrained(folder)
"""
GEMMA = {
    "model_type": "gemma3",
    "text_config": DECODER | {"head_dim": 16},
    "vision_config": SIZES | {"image_size": 28, "patch_size": 14},
    "mm_tokens_per_image": 4,
}
CLIP = {"model_type": "clip", "text_config": SIZES, "vision_config": SIZES}
LAYOUT = SIZES | {
    "model_type": "layoutlmv3",
    "hidden_size": 48,
    "coordinate_size": 8,
    "shape_size": 8,
}
LENGTHS = [(1, 6), (2, 64)]
IN_BOTH = ["t5-encoder", "dpr-context", "marian", "tuples", "roberta", "xlm-roberta"]


def save_in(folder):
    warm.with_transformers("-c", SAVE, folder, json.dumps(KINDS))
    # The first releases of transformers wrote this for an encoder that is saved alone.
    config = json.loads((path := folder / "t5-encoder/config.json").read_text())
    path.write_text(json.dumps(config | {"is_encoder_decoder": True}))


@pytest.fixture(scope="module")
def folder():
    return shared.folder("odd", save_in)


@pytest.fixture(scope="module")
def answers(folder):
    def saved(name, mode="eager", shapes=((2, 8),), weights="pretrained", **fields):
        return job(None, mode, shapes, source=str(folder / name), weights=weights, **fields)

    both = {name: saved(name) for name in [*IN_BOTH, "gptq", "bart-decoder"]}
    both |= {
        "random gptq": saved("gptq", weights="random"),
        "random t5-encoder": saved("t5-encoder", weights="random"),
        "marian generates": saved("marian", shapes=[(2, 8, 3)], task="generate"),
        "clip": job(CLIP, "eager"),
        "typo": job(SMALL["gpt2"] | {"n_layers": 1, "_attn_implementation": "eager"}, "eager"),
        "no such part": job(SMALL["gpt2"] | {"text_config": {"n_layer": 1}}, "eager"),
        "slow draws": job("bert", "eager", slow_draws=True),
    }
    torch = {name: saved(name) for name in ("t5-tagger", "canine", "homemade")}
    torch |= {
        "bigbird long": saved("bigbird", shapes=LENGTHS[1:], profile=True),
        "bigbird short": saved("bigbird", shapes=LENGTHS[:1]),
        "mamba generates": saved("mamba", shapes=[(2, 8, 3)], task="generate"),
        "mamba": saved("mamba", shapes=LENGTHS),
        "mamba traced": saved("mamba", "torchscript", LENGTHS),
        "gemma": job(GEMMA, "eager", profile=True),
        "layout": job(LAYOUT, "eager"),
    }
    return {"torch": lazily("torch", torch | both), "tf": lazily("tf", both)}


def refusal(answers):
    (answer,) = answers
    return answer.get("status"), answer.get("reason", "")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*IN_BOTH, "random t5-encoder", "marian generates"])
def test_both_frameworks_build_the_same_model(answers, name):
    ours, theirs = (ok(answers[framework][name]) for framework in ("tf", "torch"))
    assert output_error(ours["outputs"], theirs["outputs"]) < 1e-5
    assert ours["facts"]["model_class"] == "TF" + theirs["facts"]["model_class"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "built"),
    [
        ("t5-encoder", "T5EncoderModel"),
        ("random t5-encoder", "T5EncoderModel"),
        ("t5-tagger", "T5EncoderModel"),
        ("bart-decoder", "BartDecoder"),
        ("dpr-context", "DPRContextEncoder"),
        ("marian", "MarianModel"),
        ("canine", "CanineModel"),
        ("layout", "LayoutLMv3Model"),
    ],
)
def test_the_class_is_the_one_that_the_checkpoint_holds(answers, name, built):
    assert ok(answers["torch"][name])["facts"]["model_class"] == built


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "name", "status", "cause"),
    [
        ("torch", "random gptq", "unsupported", "quantised (gptq), and random weights"),
        ("tf", "random gptq", "unsupported", "quantised (gptq), and random weights"),
        ("torch", "gptq", "unavailable", "install what gptq needs"),
        ("tf", "gptq", "unsupported", "TensorFlow would not keep"),
        ("torch", "homemade", "unsupported", "would run in floats"),
        ("tf", "bart-decoder", "unsupported", "no TensorFlow class"),
        ("torch", "clip", "unsupported", "needs pixel_values"),
        ("tf", "clip", "unsupported", "needs pixel_values"),
        ("torch", "no such part", "unsupported", "gpt2 has no text_config"),
    ],
)
def test_what_would_be_another_model_is_refused(answers, framework, name, status, cause):
    found, reason = refusal(answers[framework][name])
    assert found == status and cause in reason


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "tf"])
def test_a_setting_that_nothing_reads_is_named(answers, framework):
    (note,) = ok(answers[framework]["typo"])["notes"]
    assert "model.config.n_layers" in note and "changed nothing" in note


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "tf"])
def test_drawing_random_weights_is_not_loading(answers, framework):
    assert 0 < ok(answers[framework]["slow draws"])["load_s"] < 3600


@pytest.mark.slow
def test_no_call_of_ours_and_no_earlier_shape_changes_the_model(answers):
    long, short = (ok(answers["torch"][f"bigbird {size}"]) for size in ("long", "short"))
    assert "aten::index_select" in long["ran"] and "aten::einsum" in long["ran"]  # sparse blocks
    assert long["reusable"] and not short["reusable"]


@pytest.mark.slow
def test_a_model_generates_with_whatever_it_calls_its_cache(answers):
    assert ok(answers["torch"]["mamba generates"])["outputs"]["tokens"]["shape"] == [2, 3]


@pytest.mark.slow
def test_a_nested_text_model_keeps_no_cache(answers):
    assert ok(answers["torch"]["gemma"])["returned"] == ["last_hidden_state"]


@pytest.mark.slow
def test_a_loop_over_the_tokens_is_traced_for_each_length(answers):
    ok(traced := answers["torch"]["mamba traced"])
    for ours, theirs in zip(traced, answers["torch"]["mamba"], strict=True):
        assert output_error(ours["outputs"], theirs["outputs"]) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["longformer", "mamba"])
def test_onnx_runtime_computes_each_length_as_pytorch_does(here, folder, name):
    here(f"checkpoint={folder / name}", "framework=ort", "seq_len=6,64", "measure.samples=2")
    assert here.statuses() == ["ok", "ok"]
    for run in here.runs():
        assert run.data.tags["reference"] == "torch-eager"
        assert 0 < run.data.metrics["output_error"] < 1e-5
    assert here.runs()[1].data.tags["exported_for"] == "1x64"


@pytest.mark.slow
def test_bigbird_is_not_exported_with_the_attention_of_a_short_input(here, folder):
    here(f"checkpoint={folder / 'bigbird'}", "framework=ort", "seq_len=64", "measure.samples=2")
    (run,) = here.runs()
    assert run.data.tags["exported_for"] == "1x64" and run.data.metrics["output_error"] < 1e-5


@pytest.mark.slow
def test_a_trace_that_fixes_the_routing_is_unsupported_for_that_reason(here, folder):
    """With one token, any two inputs give their experts the same shapes.

    transformers 5 has no such loop over the experts, so TorchScript can trace it there.
    """
    grid = "framework=torch,ort accelerator=none,torchscript seq_len=1 measure.samples=2"
    here(f"checkpoint={folder / 'mixtral'}", f"python={TRANSFORMERS_4}", *grid.split())
    assert here.statuses() == ["ok", "unsupported", "unsupported"]
    assert all("router picks experts" in run.data.tags["reason"] for run in here.runs()[1:])


@pytest.mark.slow
def test_resume_notices_that_a_folder_holds_another_model_now(here, folder):
    shutil.copytree(folder / "roberta", "mine")
    here("checkpoint=mine", "seq_len=4,8", "measure.samples=2")
    shutil.rmtree(here.results()[-1].parents[1])
    shutil.copytree(folder / "xlm-roberta", "mine", dirs_exist_ok=True)
    assert "model_digest" in here("resume", code=2).err

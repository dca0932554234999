"""KerasHub on TensorFlow and on JAX, against PyTorch. JAX runs beside transformers 4."""

import sys

import pytest
import tiny_families
import tiny_media
from place import ROOT
from probe import SMALL, TRANSFORMERS_4, job, lazily, ok, run
from tiny_families import DECODERS, PLAIN, SAVED

from duelbench.catalog.precisions import PRECISIONS
from duelbench.core.records import is_own_name
from duelbench.measure.checks.outputs import output_error
from duelbench.worker.backends.kerashub.families import FAMILIES

STORED = [*SAVED, "in-shards", "pickled"]
NEW_TOKENS = 4
#: The words by which each is refused.
REFUSED = {
    "framework=keras has no t5; it runs bert, distilbert": (SMALL["t5"], {}),
    "task=forward and task=generate, not task=train": (PLAIN["bert"], {"task": "train"}),
    "task=forward and task=generate, not task=predict": (PLAIN["bert"], {"task": "predict"}),
    "bert is an encoder": (PLAIN["bert"], {"task": "generate"}),
    "rope_type=dynamic": (
        PLAIN["llama"] | {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}},
        {},
    ),
    "tie_word_embeddings=False": (
        PLAIN["gpt2"] | {"tie_word_embeddings": False},
        {"task": "generate"},
    ),
    "pruned_heads": (PLAIN["bert"] | {"pruned_heads": {"0": [0]}}, {}),
} | {
    f"{kind} has no {name}={value}": (PLAIN[kind] | {name: value}, {})
    for kind, name, value in [
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "hidden_act", "mish"),
        ("roberta", "is_decoder", True),
        ("gpt2", "add_cross_attention", True),
        ("gpt2", "scale_attn_weights", False),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True),
        ("llama", "attention_bias", True),
        ("llama", "mlp_bias", True),
        ("llama", "head_dim", 16),
        ("qwen2", "use_sliding_window", True),
        ("qwen3", "use_sliding_window", True),
        ("qwen3", "attention_bias", True),
        ("vit", "qkv_bias", False),
        ("vit", "pooler_act", "relu"),
    ]
}
#: What each runs, of the jobs below. They share all but their way of compiling, which takes long.
PARTS = {
    ("keras", "eager"): ("random", "stored", "generate", "prompts", "one token", "half"),
    ("keras", "graph"): ("images", "prompts"),
    ("keras", "xla"): ("one token",),
    ("jax", "jit"): ("random", "generate", "prompts", "images", "half"),
    ("jax", "eager"): ("one token",),
}


def forward(config, mode, **fields):
    if (config or SAVED.get(fields["source"].rpartition("/")[2], {})).get("model_type") == "vit":
        return job(config, mode, [(2, None, "longest", None)], rows=[], **fields)
    return job(config, mode, **fields)


def jobs_for(home, mode):
    def stored(name):
        return {"source": str(home / name), "weights": "pretrained"}

    jobs = {("random", name): forward(config, mode) for name, config in PLAIN.items()}
    jobs |= {("stored", name): forward(None, mode, **stored(name)) for name in STORED}
    jobs |= {
        ("generate", name): job(None, mode, [(2, 8, NEW_TOKENS)], task="generate", **stored(name))
        for name in DECODERS
    }
    jobs["one token", "gpt2"] = job("gpt2", mode, [(2, 8, 1)], task="generate")
    jobs["prompts", "gpt2"] = tiny_media.job(home, "gpt2", mode, batches=[6])
    jobs["prompts", "gpt2"]["shapes"] = [(6, 24, "longest", NEW_TOKENS)]
    jobs["images", "vit"] = tiny_media.job(home, "vit", mode, batches=[5], task="forward")
    return jobs | {("half", d): job("bert", mode, dtype=d) for d in ("bfloat16", "float16")}


@pytest.fixture(scope="module")
def answers():
    home = tiny_families.home()

    def of(framework):
        if framework.startswith("torch"):
            jobs = jobs_for(home, "eager")
            if framework == "torch 4":
                return lazily("torch", jobs, python=TRANSFORMERS_4)
            return lazily("torch", jobs | {("half", "float32"): job("bert", "eager")})
        jobs = {
            (mode, *key): fields
            for (own, mode), parts in PARTS.items()
            for key, fields in jobs_for(home, mode).items()
            if own == framework and key[0] in parts
        }
        if framework == "keras":
            jobs |= {words: job(c, "eager", **fields) for words, (c, fields) in REFUSED.items()}
        else:
            jobs["no float16"] = job(PLAIN["llama"], "jit", dtype="float16")
            jobs["no card"] = job("bert", "jit", device="cuda", device_index=99)
        python = TRANSFORMERS_4 if framework == "jax" else sys.executable
        return lazily(framework, jobs, python=python)

    return {framework: of(framework) for framework in ("jax", "keras", "torch", "torch 4")}


def cases(*parts):
    return [
        pytest.param(framework, (mode, *key), id=f"{framework}-{mode}-{key[0]}-{key[1]}")
        for (framework, mode), own in PARTS.items()
        for key in jobs_for(ROOT, mode)
        if key[0] in own and key[0] in parts
    ]


def test_every_family_is_tested():
    assert PLAIN.keys() == FAMILIES.keys()
    assert set(DECODERS) == {name for name, family in FAMILIES.items() if family.causal_lm}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "key"), cases("random", "stored", "generate", "one token", "prompts", "images")
)
def test_it_computes_what_pytorch_does(answers, framework, key):
    ours, theirs = ok(answers[framework][key]), ok(answers["torch"][key[1:]])
    assert output_error(ours["outputs"], theirs["outputs"]) < PRECISIONS["float32"].tolerance / 10
    assert ours["notes"] == theirs["notes"]
    assert len(ours["first_token_ms"]) == len(theirs["first_token_ms"])
    assert all(map(is_own_name, ours["facts"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", PLAIN)
def test_random_weights_are_the_same_under_transformers_4(answers, name):
    older, newer = (ok(answers[one]["random", name])["outputs"] for one in ("torch 4", "torch"))
    assert output_error(newer, older) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "key"), cases("prompts"))
def test_prompts_of_unequal_length_each_go_on_from_their_own_end(answers, framework, key):
    ours = ok(answers[framework][key])
    assert ours["answers"] == ok(answers["torch"][key[1:]])["answers"]
    assert len({*map(tuple, ours["answers"])}) > 2
    assert ours["facts"].get("shapes", "").startswith("buckets") == (key[0] != "eager")


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "key"), cases("half"))
def test_16_bits_hold_the_weights_and_the_products(answers, framework, key):
    ours, exact = ok(answers[framework][key]), ok(answers["torch"]["half", "float32"])
    assert 1e-5 < output_error(ours["outputs"], exact["outputs"]) < PRECISIONS[key[-1]].tolerance
    assert ours["facts"]["compute_dtype"] == key[-1]
    assert ours["model_bytes"] == 2 * int(exact["facts"]["parameters"])


@pytest.mark.slow
@pytest.mark.parametrize("words", REFUSED)
def test_what_would_be_another_model_is_refused_by_name(answers, words):
    (answer,) = answers["keras"][words]
    assert answer["status"] == "unsupported" and words in answer["reason"]


@pytest.mark.slow
def test_a_worker_holds_one_framework(answers):
    assert ok(answers["keras"]["eager", "generate", "qwen3"])["modules"] == ["tensorflow"]
    assert ok(answers["jax"]["jit", "generate", "qwen3"])["modules"] == ["jax"]
    facts = ok(answers["jax"]["jit", "random", "bert"])["facts"]
    assert facts["version.transformers"].startswith("4.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wish", "status", "words"),
    [
        ("no float16", "unsupported", "use bfloat16"),
        ("no card", "unavailable", "JAX sees"),
    ],
)
def test_jax_does_not_run_in_another_way_than_it_was_asked(answers, wish, status, words):
    (answer,) = answers["jax"][wish]
    assert answer["status"] == status and words in answer["reason"]


@pytest.mark.slow
def test_jax_does_not_run_with_other_threads_than_it_was_asked_for():
    """It starts its threads once, so an earlier job in the process has settled their number."""
    first = job("bert", "jit", shapes=[])
    (answer,) = run("jax", job("bert", "jit", threads=3), TRANSFORMERS_4, after=[first])
    assert answer["status"] == "error" and "threads=3, but JAX computes with 1" in answer["reason"]


@pytest.mark.slow
def test_jax_is_timed_until_its_result_is_ready_and_only_if_it_compiled():
    """At this size a call that does not wait returns long before its result."""
    large = SMALL["distilbert"] | {"dim": 256, "hidden_dim": 1024}
    jobs = {m: job(large, m, [(16, 128)], threads=2, readiness=True) for m in ("jit", "eager")}
    jobs["switched off"] = job(large, "jit", [(16, 128)], threads=2, without_jit=True)
    found = lazily("jax", jobs)
    assert ok(found["jit"])["is_ready"] and ok(found["eager"])["is_ready"]
    assert "jax.jit ran eagerly" in found["switched off"][0]["reason"]


@pytest.mark.slow
def test_a_bucket_adds_no_steps_to_a_generation(answers):
    """The filler behind the longest row's new tokens is still there."""
    for framework, mode in (("keras", "graph"), ("jax", "jit")):
        sequences, lengths = ok(answers[framework][mode, "prompts", "gpt2"])["written"]
        end = max(lengths) + NEW_TOKENS
        assert end < len(sequences[0]) and all(not any(row[end:]) for row in sequences)
        assert any(row[end - 1] for row in sequences)

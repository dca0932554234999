"""Small versions of every architecture, on every accelerator."""

import pytest
from probe import SMALL, STUDY, job, lazily, ok, run

from duelbench.measure.checks.outputs import output_error

MODES = {"torch": ("eager", "torchscript", "compile"), "tf": ("eager", "graph", "xla")}
SETUPS = [(framework, mode) for framework, modes in MODES.items() for mode in modes]
TWELVE_SHAPES = [(batch, seq_len) for batch in (1, 2, 3) for seq_len in (4, 8, 12, 16)]
BARE_BERT = SMALL["bert"] | {"num_hidden_layers": 0}  # embeddings and pooler: little to compile


def widened(config):
    widths = ("hidden_size", "dim", "n_embd", "d_model", "d_embed", "emb_dim")
    inner = ("intermediate_size", "hidden_dim", "d_inner", "dff")
    return config | {key: 768 for key in (*widths, *inner) if key in config}


@pytest.fixture(scope="module")
def answers():
    def of(framework):
        modes = MODES[framework]
        jobs = {(model, mode): job(model, mode, profile=True) for model in STUDY for mode in modes}
        jobs |= {("t5", mode): job("t5", mode) for mode in modes[:2]}
        jobs |= {
            ("many", mode): job(BARE_BERT, mode, TWELVE_SHAPES, profile=True) for mode in modes[1:]
        }
        jobs |= {(model, "wide"): job(widened(SMALL[model]), "eager") for model in STUDY}
        jobs |= {
            "llama": job("llama", modes[0]),
            "video": job({"model_type": "videomae"}, modes[0]),
            "longest": job("roberta", modes[0], [(1, 32), (1, 33)]),
            "huge": job("xlnet", modes[0], [(1, 1_000_000)]),
        }
        if framework == "torch":
            jobs["autograd"] = job("bert", "eager", autograd=True, profile=True)
        return lazily(framework, jobs)

    return {framework: of(framework) for framework in MODES}


def mode_that_ran(framework, answer):
    ran = " ".join(answer["ran"])
    if framework == "tf":
        is_one_call = len(answer["ran"]) == 1 and "__inference_" in ran
        return "xla" if "HloModule" in ran else "graph" if is_one_call else "eager"
    if "CompiledFxGraph" in ran:
        return "compile"
    return "torchscript" if "forward" in answer["ran"] else "eager"


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "mode"), SETUPS)
@pytest.mark.parametrize("model", STUDY)
def test_each_setup_really_runs_and_computes_the_same(answers, model, framework, mode):
    answer, reference = ok(answers[framework][model, mode]), ok(answers["torch"][model, "eager"])
    assert mode_that_ran(framework, answer) == mode
    assert output_error(answer["outputs"], reference["outputs"]) < 1e-5
    assert answer["facts"]["parameters"] == reference["facts"]["parameters"]
    assert answer["outputs"]["last_hidden_state"]["shape"] == [2, 8, 32]


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "mode"), [s for s in SETUPS if s[1] != "eager"])
def test_the_accelerator_still_runs_at_the_twelfth_shape(answers, framework, mode):
    shapes = answers[framework]["many", mode]
    ok(shapes)
    assert [mode_that_ran(framework, answer) for answer in shapes] == [mode] * 12
    assert [tuple(a["outputs"]["last_hidden_state"]["shape"][:2]) for a in shapes] == TWELVE_SHAPES
    assert {answer["facts"].get("compiled_graphs", "1") for answer in shapes} == {"1"}


@pytest.mark.slow
@pytest.mark.parametrize("model", STUDY)
def test_the_frameworks_agree_at_full_width(answers, model):
    """Narrow layers keep activations near zero, where all forms of GELU are alike."""
    assert output_error(*(ok(answers[name][model, "wide"])["outputs"] for name in MODES)) < 5e-6


@pytest.mark.slow
def test_an_encoder_decoder_agrees_too(answers):
    reference = ok(answers["torch"]["t5", "eager"])["outputs"]
    for framework, mode in (("torch", "torchscript"), ("tf", "eager"), ("tf", "graph")):
        assert output_error(ok(answers[framework]["t5", mode])["outputs"], reference) < 1e-5


@pytest.mark.slow
def test_a_worker_imports_its_own_framework_only(answers):
    assert ok(answers["torch"]["bert", "eager"])["modules"] == ["torch"]
    assert ok(answers["tf"]["bert", "eager"])["modules"] == ["tensorflow"]


@pytest.mark.slow
def test_what_differs_between_frameworks_is_logged(answers):
    theirs, ours = (ok(answers[framework]["bert", "eager"])["facts"] for framework in MODES)
    assert (theirs["attention"], ours["attention"]) == ("sdpa", "eager")
    assert theirs["onednn"] == "on"


@pytest.mark.slow
@pytest.mark.parametrize(("switch", "tag"), [("0", "off"), ("1", "on")])
def test_tensorflows_onednn_tag_follows_its_switch(switch, tag):
    answers = run("tf", job("bert", "eager"), env={"TF_ENABLE_ONEDNN_OPTS": switch}, is_cold=True)
    assert ok(answers)["facts"]["onednn"] == tag


@pytest.mark.slow
def test_a_warm_compile_cache_is_told_from_a_cold_one(tmp_path):
    env = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    jobs = [job("bert", "eager"), *(job("bert", "compile", seed=seed) for seed in (0, 1))]
    states = [ok(run("torch", one, env=env))["facts"]["compile_cache"] for one in jobs]
    assert states == ["none", "cold", "warm"]


@pytest.mark.slow
def test_gradients_are_recorded_only_on_request(answers):
    assert ok(answers["torch"]["autograd"])["has_gradient"]
    assert not ok(answers["torch"]["bert", "eager"])["has_gradient"]


@pytest.mark.slow
@pytest.mark.parametrize("framework", MODES)
def test_what_transformers_lacks_is_unsupported(answers, framework):
    assert answers[framework]["video"][0]["status"] == "unsupported"
    assert answers[framework]["llama"][0].get("status") == {"tf": "unsupported"}.get(framework)


@pytest.mark.slow
@pytest.mark.parametrize("framework", MODES)
def test_robertas_limit_is_its_real_one_and_a_shape_error_is_not_oom(answers, framework):
    fits, beyond = answers[framework]["longest"]
    assert fits["longest"] == 32 == SMALL["roberta"]["max_position_embeddings"] - 2
    assert beyond["status"] == "error"


@pytest.mark.slow
@pytest.mark.parametrize("framework", MODES)
def test_the_allocators_refusal_is_oom(answers, framework):
    assert answers[framework]["huge"][0]["status"] == "oom"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "value", "mode", "status"),
    [
        ("CXX", "/no/compiler", "compile", "unavailable"),
        ("TORCHDYNAMO_DISABLE", "1", "compile", "error"),
        ("PYTORCH_JIT", "0", "torchscript", "error"),
    ],
)
def test_an_accelerator_never_falls_back_quietly(tmp_path, variable, value, mode, status):
    env = {variable: value, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    (answer,) = run("torch", job("openai-gpt", mode), env=env, is_cold=True)
    assert answer["status"] == status and variable in answer["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(("given", "wished"), [(1, 1), (1, 3)])
def test_threads_are_set_without_changing_how_mkl_uses_them(given, wished):
    """Under ``torch.set_num_threads`` small shapes ran a fifth slower than in a plain script."""
    wish = job("bert", "eager", threads=wished, threading=True)
    variables = {f"{library}_NUM_THREADS": str(given) for library in ("OMP", "MKL")}
    threads, mkl_is_dynamic = ok(run("torch", wish, env=variables))["threading"]
    assert threads == wished and mkl_is_dynamic in (None, given == wished)

"""What every backend has to do. A new built-in one is tested here by being declared."""

import pytest
from place import FRAMEWORK_YAMLS, PRESETS
from probe import TWO_SHAPES, job, lazily, ok

from duelbench.catalog.frameworks import BUILT_IN
from duelbench.catalog.precisions import PRECISIONS
from duelbench.core.abilities import declaration_of
from duelbench.core.keys import Setup
from duelbench.core.records import is_own_name
from duelbench.measure.checks.outputs import check_finite, output_error

YAMLS = FRAMEWORK_YAMLS | {"outside": {"_target_": "outside.Outside", "modes": {"none": "own"}}}
DECLARED = {
    name: declaration_of(Setup(backend=preset["_target_"], modes=preset["modes"]))
    for name, preset in sorted(YAMLS.items())
}
MODES = [(name, mode) for name, declared in DECLARED.items() for mode in declared.modes]
WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")
OPTIONS = [
    (name, option, value, mode)
    for name, declared in DECLARED.items()
    for option, details in declared.options.items()
    for value in details.values
    for mode in details.modes or [YAMLS[name]["modes"]["none"]]
    if "cpu" in details.devices and value not in WITH_CUDA_GRAPHS
    if not details.dtypes  # those for int8 do change answers, and test_recipes.py has them
]
SWITCHES = ("HF_HUB_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY")
every_backend = pytest.mark.parametrize("name", DECLARED)


@pytest.fixture(scope="module")
def answers():
    def of(name):
        modes = YAMLS[name]["modes"]
        plain = modes["none"]
        jobs = {mode: job("bert", mode, TWO_SHAPES) for mode in DECLARED[name].modes}
        jobs |= {
            (option, value, mode): job(
                "bert", mode, options={option: value}, profile=name == "torch"
            )
            for own, option, value, mode in OPTIONS
            if own == name
        }
        jobs |= {
            "other seed": job("bert", plain, seed=1),
            "unknown mode": job("bert", "warp"),
            "unknown option": job("bert", plain, options={"warp": "9"}),
            "unknown model": job({"model_type": "no-such-model"}, plain),
            "with a mask": job("bert", plain, masked=True),
        }
        if name == "torch":
            jobs["traced decoder"] = job("gpt2", "torchscript", options={"attention": "eager"})
            jobs["decoder"] = job("gpt2", "eager")
            jobs["lacks sdpa"] = job("xlnet", "eager", options={"attention": "sdpa"})
            jobs |= {
                m: job("bert", "compile", options={"compile_mode": m}) for m in WITH_CUDA_GRAPHS
            }
            frozen = {"options": {"freezing": "true"}, "autograd": True}
            jobs["frozen with gradients"] = job("bert", "compile", **frozen)
        if name != "outside":
            return lazily(name, jobs)
        own = {"backend": YAMLS[name]["_target_"], "backend_path": str(PRESETS), "modes": modes}
        return lazily("torch", {key: one | own for key, one in jobs.items()})

    return {name: of(name) for name in DECLARED}


def plain(answers, name):
    return ok(answers[name][YAMLS[name]["modes"]["none"]])


def test_each_built_in_preset_offers_exactly_what_its_backend_declares():
    assert len(BUILT_IN) == len(YAMLS) - 1
    for name in YAMLS.keys() - {"outside"}:
        assert DECLARED[name] in BUILT_IN.values()
        assert set(YAMLS[name]["modes"].values()) == set(DECLARED[name].modes)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "mode"), MODES)
def test_each_mode_computes_the_reference_at_shape_after_shape(answers, name, mode):
    ok(answers[name][mode])
    for answer, reference in zip(answers[name][mode], answers["torch"]["eager"], strict=True):
        check_finite(answer["outputs"])
        assert (
            output_error(answer["outputs"], reference["outputs"]) < PRECISIONS["float32"].tolerance
        )
        assert len(answer["latency_ms"]) == 2 and min(answer["latency_ms"]) > 0
        assert answer["reusable"] and answer["peak_bytes"] > 0


@pytest.mark.slow
@every_backend
def test_it_describes_the_model_and_itself(answers, name):
    answer = plain(answers, name)
    assert (answer["vocab_size"], answer["width"], answer["longest"]) == (200, 32, 32)
    assert answer["facts"]["compute_dtype"] == "float32"
    assert answer["facts"]["parameters"] == plain(answers, "torch")["facts"]["parameters"]
    assert 1 <= answer["model_bytes"] / 4 / int(answer["facts"]["parameters"]) < 4
    assert {tag for tag in answer["facts"] if not is_own_name(tag)} <= {"prepared_by"}
    assert len(answer["modules"]) <= 1 and not {"hydra", "mlflow"} & set(answer["modules"])


@pytest.mark.slow
@every_backend
def test_it_calls_nobody_and_carries_no_quantiser_that_it_does_not_use(answers, name):
    answer = plain(answers, name)
    assert name == "outside" or not answer["has_torchao"]
    assert {answer["switches"][switch] for switch in SWITCHES} == {"1"}


@pytest.mark.slow
@every_backend
def test_the_seed_decides_its_outputs(answers, name):
    ours, theirs = (ok(answers[one]["other seed"])["outputs"] for one in (name, "torch"))
    assert (
        output_error(ours, theirs)
        < 1e-5
        < 0.5
        < output_error(ours, plain(answers, name)["outputs"])
    )


@pytest.mark.slow
@every_backend
@pytest.mark.parametrize("wish", ["unknown mode", "unknown option", "unknown model", "with a mask"])
def test_what_it_cannot_do_is_unsupported(answers, name, wish):
    assert [answer["status"] for answer in answers[name][wish]] == ["unsupported"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "option", "value", "mode"), OPTIONS)
def test_each_option_is_confirmed_by_a_tag_and_changes_no_answer(
    answers, name, option, value, mode
):
    answer = ok(answers[name][option, value, mode])
    assert all(map(is_own_name, answer["facts"]))
    assert answer["facts"][option] == value
    assert (
        output_error(answer["outputs"], plain(answers, name)["outputs"])
        < PRECISIONS["float32"].tolerance
    )


@pytest.mark.slow
def test_pytorchs_own_profile_shows_the_attention_that_was_asked_for(answers):
    for value in ("eager", "sdpa"):
        ran = ok(answers["torch"]["attention", value, "eager"])["ran"]
        assert ("aten::scaled_dot_product_attention" in ran) == (value == "sdpa")
    traced, eager = (ok(answers["torch"][key])["outputs"] for key in ("traced decoder", "decoder"))
    assert output_error(traced, eager) < 1e-5
    assert answers["torch"]["lacks sdpa"][0]["status"] == "unsupported"


@pytest.mark.slow
def test_pytorchs_own_profile_shows_what_freezing_did(answers):
    def ran(*key):
        return ok(answers["torch"][key])["ran"]

    assert "aten::addmm" in ran("freezing", "false", "compile")
    assert "aten::addmm" not in ran("freezing", "true", "compile")  # its weights are packed


@pytest.mark.slow
@pytest.mark.parametrize("wish", [*WITH_CUDA_GRAPHS, "frozen with gradients"])
def test_an_option_that_pytorch_would_skip_is_unsupported(answers, wish):
    assert [answer["status"] for answer in answers["torch"][wish]] == ["unsupported"]


@pytest.mark.slow
def test_the_engines_own_profile_shows_each_option(answers):
    def kernels(*key):
        return ok(answers["ort"][*key, "graph"])["facts"]["engine_precision"]

    fused = ok(answers["ort"]["fusions", "true", "graph"])["facts"]
    assert "1 Attention" in fused["fused_operators"] and fused["onnx_exporter"] == "torchscript"
    assert "Attention" in kernels("fusions", "true") and "Attention" not in kernels(
        "fusions", "false"
    )
    assert "Fused" in kernels("graph_optimization", "all")
    assert "Fused" not in kernels("graph_optimization", "disable")


@pytest.mark.slow
def test_the_current_exporter_writes_one_graph_for_all_of_a_sessions_settings(answers):
    tags = [plain(answers, name)["facts"] for name in ("ort", "openvino")]
    assert {facts["onnx_exporter"] for facts in tags} == {"dynamo"}
    levels = [key for key in answers["ort"] if key[0] == "graph_optimization"]
    assert {ok(answers["ort"][key])["facts"]["graph_id"] for key in levels} == {tags[0]["graph_id"]}
    states = [ok(answers["ort"][key])["facts"]["graph_cache"] for key in levels]
    assert states.count("warm") >= len(states) - 1 > 0  # one may have been the first to ask


@pytest.mark.slow
def test_an_outside_backends_prepare_is_not_bypassed_by_its_parent(answers):
    assert plain(answers, "outside")["facts"]["prepared_by"] == "Outside"

"""The CUDA paths. These need only the worker's dependencies: ``pytest -m gpu``."""

import importlib.util
import shutil

import numpy as np
import pytest
import tiny_heads
import tiny_media
from probe import SMALL, job, lazily, ok, run

from duelbench.protocol.packing import values_of

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no NVIDIA card"),
]

MODES = {
    "torch": ("eager", "torchscript", "compile"),
    "tf": ("eager", "graph", "xla"),
    "jax": ("eager", "jit"),
}
PACKAGES = {"torch": ["torch"], "tf": ["tf_keras"], "jax": ["jax", "keras_hub"]}
WIDE = {"model_type": "bert", "num_hidden_layers": 2, "vocab_size": 200}


@pytest.fixture(scope="module", params=MODES)
def framework(request):
    if not all(map(importlib.util.find_spec, PACKAGES[request.param])):
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.fixture(scope="module")
def answers(framework):
    jobs = {mode: job(WIDE, mode, device="cuda") for mode in MODES[framework]}
    jobs["tf32"] = job(WIDE, "eager", device="cuda", options={"tf32": "true"})
    jobs["sizes"] = job(WIDE, "eager", [(256, 512), (16, 512)], device="cuda")
    jobs["huge"] = job("xlnet", "eager", [(1, 1_000_000)], device="cuda")
    if framework == "jax":  # which has no XLNet
        long = SMALL["bert"] | {"max_position_embeddings": 2**20}
        jobs["huge"] = job(long, "eager", [(1, 2**20)], device="cuda")
    jobs["no such card"] = job(WIDE, "eager", device="cuda", device_index=99)
    return lazily(framework, jobs)


def test_every_mode_agrees_with_the_cpu_more_closely_than_tf32_could(framework, answers):
    on_cpu = ok(run(framework, job(WIDE, "eager")))
    expected = values_of(on_cpu["outputs"]["last_hidden_state"])
    for mode in MODES[framework]:
        found = values_of(ok(answers[mode])["outputs"]["last_hidden_state"])
        assert np.linalg.norm(found - expected) / np.linalg.norm(expected) < 2e-5


def test_tf32_is_confirmed_and_costs_a_little_precision(answers):
    if answers["tf32"][0].get("status") == "unsupported":
        pytest.skip(answers["tf32"][0]["reason"])
    off, on = (ok(answers[key]) for key in ("eager", "tf32"))
    exact, found = (values_of(answer["outputs"]["last_hidden_state"]) for answer in (off, on))
    assert (off["facts"]["tf32"], on["facts"]["tf32"]) == ("false", "true")
    assert 2e-5 < np.linalg.norm(found - exact) / np.linalg.norm(exact) < 2e-2


def test_the_clock_waits_for_the_device(answers):
    """Both shapes queue the same kernels, so without waiting both would take as long."""
    ok(answers["sizes"])
    large, small = (min(answer["latency_ms"]) for answer in answers["sizes"])
    assert large > 4 * small


def test_the_allocators_peak_is_each_shapes_own(framework, answers):
    if framework == "jax":
        pytest.skip("JAX cannot reset its peak")
    large, small = (answer["device_peak_bytes"] for answer in answers["sizes"])
    assert large > 4 * small > 4 * 16 * 512 * 768 * 4


def test_the_card_and_its_driver_are_logged(answers):
    facts = ok(answers["eager"])["facts"]
    assert facts["hardware.gpu"] and facts["hardware.gpu_driver"][0].isdigit()


def test_a_full_card_is_oom_and_a_missing_one_unavailable(answers):
    assert answers["huge"][0]["status"] == "oom"
    assert answers["no such card"][0]["status"] == "unavailable"


@pytest.mark.parametrize("name", ["nli", "entities", "embedder"])
def test_heads_give_the_answers_on_the_card_that_they_give_on_the_cpu(framework, name):
    if framework == "jax":
        pytest.skip("JAX has no task=predict")
    home, expected = tiny_heads.home(), tiny_heads.expected()[name]
    for mode in MODES[framework]:
        on_card = tiny_heads.job(home, name, mode, [(4, 24, "sorted")], device="cuda")
        found = ok(run(framework, on_card))["answers"]
        if name == "embedder":
            np.testing.assert_allclose(found, expected, atol=2e-4)
        else:
            assert found == expected


@pytest.mark.parametrize("name", ["resnet", "gpt2", "ctc", "whisper"])
def test_images_speech_and_generation_answer_on_the_card_as_on_the_cpu(framework, name):
    if framework == "jax" and name != "gpt2":
        pytest.skip(f"KerasHub has no {name}")
    home, expected = tiny_media.home(), tiny_media.expected()[name]
    # Reading clips takes soundfile, which a worker needs for nothing else. They are seeded here.
    rows = [] if name in ("ctc", "whisper") else tiny_media.KINDS[name][2]
    on_cpu = ok(run(framework, tiny_media.job(home, name, "eager", [4], rows=rows)))
    for mode in ("eager", MODES[framework][-1]):
        found = ok(run(framework, tiny_media.job(home, name, mode, [4], rows=rows, device="cuda")))
        assert found["answers"] == expected[: len(rows)]
        for key, theirs in on_cpu["outputs"].items():
            ours, theirs = values_of(found["outputs"][key]), values_of(theirs)
            assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs), (mode, key)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed")
@pytest.mark.parametrize(
    ("mode", "dtype", "options"),
    [
        ("eager", "float32", {"tf32": "true"}),
        ("torchscript", "float16", {"freezing": "true"}),
        ("compile", "bfloat16", {"freezing": "true", "compile_mode": "reduce-overhead"}),
    ],
)
def test_a_handed_over_script_answers_on_the_card_as_its_setup_does(tmp_path, mode, dtype, options):
    from duelbench.catalog.frameworks import BUILT_IN_PREFIX
    from duelbench.core.cells import Cell
    from duelbench.core.keys import Measure, Settings, Setup, Workload
    from duelbench.deploy.handing import hand_over
    from duelbench.measure.measuring import Observer, measure, open_pool
    from duelbench.stats.analysis import results_of

    setup = Setup(
        framework="torch", backend=f"{BUILT_IN_PREFIX}pytorch.TorchBackend",
        modes={"none": "eager"}, mode=mode, dtype=dtype, options=options, device="cuda",
    )  # fmt: skip
    source = str(tiny_heads.home() / "embedder")
    workload = Workload(
        model=source, source=source, weights="pretrained", task="predict", batch=4, new_tokens=None
    )
    cell, settings = Cell(workload, setup), Settings(measure=Measure(samples=6))
    with open_pool(settings, Observer(), None) as pool:
        (race,) = measure([cell], settings, pool=pool)
        (result,) = results_of(race, settings)
        assert result.status == "ok", result.reason
        assert hand_over(cell, result, pool, tmp_path / "out", []).checked_rows == 17
    assert '"cuda:0"' in (tmp_path / "out/predict.py").read_text()

"""A user's subclass of a built-in backend runs its own code, or is refused. Never its parent's."""

from pathlib import Path

import pytest
import tiny_heads
import tiny_media
from place import PRESETS
from probe import job, ok, run


def as_subclass(backend, mode="eager"):
    return {"backend": backend, "backend_path": str(PRESETS), "modes": {"none": mode}}


def job_on(inputs, name):
    own = as_subclass(f"outside.{name}")
    if inputs == "token ids":
        return job("bert", "eager", **own)
    if inputs == "texts":
        return tiny_heads.job(tiny_heads.home(), "nli", shapes=tiny_heads.BATCHINGS[:1], **own)
    if inputs == "token ids with a head":
        return job(None, "eager", source=str(tiny_heads.home() / "nli"), task="predict", **own)
    return tiny_media.job(tiny_media.home(), "vit", batches=[5], task="forward", **own)


MORE_THAN_IDS = ["texts", "token ids with a head", "images"]


@pytest.mark.slow
@pytest.mark.parametrize("inputs", ["token ids", *MORE_THAN_IDS])
def test_a_function_that_prepare_replaced_is_the_one_that_is_timed(inputs):
    answer = ok(run("torch", job_on(inputs, "Counting")))
    calls_after_compiling = len(Path(answer["files"]["tally.txt"]).read_text())
    timed_calls = len(answer["latency_ms"])
    checking_calls = 1 if "answers" not in answer else answer["batches"] + 1
    assert calls_after_compiling >= timed_calls + checking_calls


@pytest.mark.slow
@pytest.mark.parametrize(("task", "shape"), [("train", (2, 8)), ("generate", (2, 8, 2))])
def test_a_task_that_calls_no_function_has_none_to_replace_in_vain(task, shape):
    wish = job("gpt2", "eager", [shape], task=task, **as_subclass("outside.Counting"))
    (answer,) = run("torch", wish)
    assert answer["status"] == "error" and "no attribute 'function'" in answer["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "inputs", "words"),
    [
        ("OwnProgram", "texts", "OwnProgram has no prepare_inputs for task=predict"),
        ("OwnProgram", "token ids with a head", "OwnProgram has no prepare_inputs"),
        ("OwnProgram", "images", "OwnProgram takes only one batch of token ids"),
        ("OtherIds", "texts", "OtherIds has no prepare_inputs"),
        ("WrappedCall", "texts", "replace program.run instead"),
    ],
)
def test_a_prepare_whose_change_would_not_reach_the_inputs_is_refused(name, inputs, words):
    (answer,) = run("torch", job_on(inputs, name))
    assert answer["status"] == "unsupported" and words in answer["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["OwnProgram", "OtherIds", "WrappedCall"])
def test_each_of_those_runs_on_token_ids(name):
    assert len(ok(run("torch", job_on("token ids", name)))["latency_ms"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "backend", "mode", "words"),
    [
        ("ort", "bound_ort.Bound", "graph", "Bound runs task=forward and task=predict, not"),
        ("torch", "outside.Outside", "torchscript", "trace cannot hold task=train"),
    ],
)
def test_a_task_that_the_parent_lacks_is_unsupported(framework, backend, mode, words):
    (answer,) = run(framework, job("gpt2", mode, task="train", **as_subclass(backend, mode)))
    assert answer["status"] == "unsupported" and words in answer["reason"]

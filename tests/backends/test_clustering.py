"""``accelerator=xla_auto``: it counts only if TensorFlow's own profile shows compiled clusters."""

import pytest
from probe import job, lazily, ok

from duelbench.catalog.precisions import PRECISIONS
from duelbench.core.records import is_own_name
from duelbench.measure.checks.outputs import output_error

TASKS = {
    "forward": ("bert", [(2, 8), (3, 5)]),
    "train": ("bert", [(2, 8)]),
    "generate": ("gpt2", [(2, 8, 2), (2, 8, 3)]),
}
OWN_FLAGS = {"TF_XLA_FLAGS": "--tf_xla_min_cluster_size=2"}
#: Flags under which TensorFlow runs the graph without XLA, and says nothing.
SILENT = {
    "formed no cluster": "--tf_xla_cpu_global_jit=false",
    "compiled none of its clusters": "--tf_xla_always_defer_compilation",
}


def jobs_for(mode, *tasks, **fields):
    return {t: job(TASKS[t][0], mode, TASKS[t][1], task=t, **fields) for t in tasks}


@pytest.fixture(scope="module")
def answers():
    runs = {
        "tf": ("tf", jobs_for("xla_auto", *TASKS, env=OWN_FLAGS), OWN_FLAGS),
        "keras": ("keras", jobs_for("xla_auto", "generate"), {}),
        "torch": ("torch", jobs_for("eager", *TASKS), {}),
    } | {
        words: ("tf", jobs_for("xla_auto", "forward"), {"TF_XLA_FLAGS": flags})
        for words, flags in SILENT.items()
    }
    return {name: lazily(own, jobs, env=env) for name, (own, jobs, env) in runs.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "task"), [*(("tf", task) for task in TASKS), ("keras", "generate")]
)
def test_clusters_run_and_compute_what_pytorch_does(answers, framework, task):
    ok(answers[framework][task])
    for ours, theirs in zip(answers[framework][task], answers["torch"][task], strict=True):
        ran, reached = map(int, ours["facts"]["xla_clusters"].split(" of "))
        assert 1 <= ran <= reached
        assert all(is_own_name(tag) for tag in ours["facts"])
        assert (
            output_error(ours["outputs"], theirs["outputs"])
            < PRECISIONS["float32"].training_tolerance / 10
        )


@pytest.mark.slow
def test_each_round_of_a_loop_counts(answers):
    """So a cluster that is compiled for some rounds only cannot pass for one that always is."""
    tags = (answer["facts"]["xla_clusters"] for answer in answers["keras"]["generate"])
    short, long = (int(tag.split(" of ")[1]) for tag in tags)
    assert long - short == 1


@pytest.mark.slow
@pytest.mark.parametrize("words", SILENT)
def test_without_a_compiled_cluster_it_is_an_error(answers, words):
    (answer,) = answers[words]["forward"]
    assert answer["status"] == "error" and words in answer["reason"]

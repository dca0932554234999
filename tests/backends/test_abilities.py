"""What each backend declares, and so the manual's table, run cell by cell on real tiny models.

A task or a precision is tested here by being declared.
"""

import runpy
from types import SimpleNamespace

import pytest
import tiny_decoders
import tiny_heads
import tiny_media
from own_code import NET, OWN, QUICKLY
from place import FRAMEWORK_YAMLS, ROOT
from probe import TWO_SHAPES, job, ok, run

from duelbench.catalog.media import AUDIO, IMAGES
from duelbench.catalog.precisions import PRECISIONS
from duelbench.catalog.tasks import FORWARD, GENERATE
from duelbench.measure.checks import outputs

table = SimpleNamespace(**runpy.run_path(ROOT / "docs/framework_table.py"))
DECLARED = table.declarations()
KERAS_NET = """
import keras
import numpy as np

def build():
    return keras.Sequential([keras.Input((None, 16)), keras.layers.Dense(8)])

def example(batch, seq_len):
    return (np.random.rand(batch, seq_len, 16),)
"""
MODULES = {"PyTorch": NET, "Keras": KERAS_NET}
every_framework = pytest.mark.parametrize("framework", DECLARED)


def mode_of(framework):
    is_quicker_eager = framework in ("tf", "keras")
    return FRAMEWORK_YAMLS[framework]["modes"]["eager" if is_quicker_eager else "none"]


def job_for_task(task, medium, framework, is_for_decoders_only):
    """Where another file has the same cell, this is the same job, and so it runs only once."""
    mode = mode_of(framework)

    def on_files(name, **fields):
        return tiny_media.job(tiny_media.home(), name, mode, task=task.name, **fields)

    if medium in (IMAGES, AUDIO):
        if task.generates:
            return on_files("whisper")
        name = "vit" if medium == IMAGES else "ctc"
        return on_files(name) if task.predicts else on_files(name, batches=[4])
    if task.generates and is_for_decoders_only:
        return tiny_decoders.job("llama", mode)
    if task.generates:
        return on_files("gpt2", batches=[4], padding="max_length")
    if task.predicts:
        return tiny_heads.job(tiny_heads.home(), "nli", mode) | {"task": task.name}
    return job("bert", mode, TWO_SHAPES) if task is FORWARD else job("bert", mode, task=task.name)


def job_for_precision(precision, framework, support):
    mode = mode_of(framework)
    if support and support.tasks == (GENERATE,):
        return tiny_decoders.job("llama", mode, dtype=precision.name)
    if precision.needs_calibration:
        return tiny_heads.job_for_int8(tiny_heads.home(), mode, precision.name)
    if precision.is_full:
        return job("bert", mode, TWO_SHAPES)
    return job("bert", mode, dtype=precision.name)


def check_against_pytorch(framework, job_for, statuses):
    """The job ends in one of these statuses, and if it runs, computes what PyTorch does."""
    wanted = job_for(framework)
    answers = run(framework, wanted)
    status = answers[-1].get("status", "ok")
    assert status in statuses, answers[-1].get("traceback")
    if status != "ok":
        return
    reference = ok(run("torch", job_for("torch") | {"dtype": "float32"}))
    sides = answers[0]["outputs"], reference["outputs"]
    precision, facts = PRECISIONS[wanted["dtype"]], answers[0]["facts"]
    if precision.is_lossy:
        assert float(facts[precision.quantization.share_tag]) > 0.9
        assert outputs.output_cosine(*sides) > 0.9
    else:
        assert precision.name in facts["compute_dtype"].split("+")
        assert outputs.output_error(*sides) < precision.tolerance


def test_the_manuals_table_is_what_make_docs_writes():
    assert table.PAGE.read_text() == table.page()
    assert "| `predict` on texts | yes | yes | no | no | yes | yes |" in table.page()
    assert sorted(DECLARED) == sorted(FRAMEWORK_YAMLS)


@pytest.mark.slow
@every_framework
@pytest.mark.parametrize(
    ("task", "medium"), table.tasks_and_media(), ids=lambda value: getattr(value, "name", value)
)
def test_a_task_runs_as_in_pytorch_where_it_is_declared_and_nowhere_else(task, medium, framework):
    statuses = {"ok" if table.has_task(DECLARED[framework], task, medium) else "unsupported"}
    support = DECLARED[framework].tasks.get(task)
    is_for_decoders_only = bool(support and support.model_types)
    check_against_pytorch(
        framework, lambda name: job_for_task(task, medium, name, is_for_decoders_only), statuses
    )


@pytest.mark.slow
@every_framework
@pytest.mark.parametrize("precision", PRECISIONS.values(), ids=PRECISIONS)
def test_a_precision_runs_where_it_is_declared_and_nowhere_else(precision, framework):
    support = DECLARED[framework].precisions.get(precision)
    statuses = {"ok" if support else "unsupported"}
    if support and support.depends_on_hardware:
        statuses.add("unsupported")
    check_against_pytorch(
        framework, lambda name: job_for_precision(precision, name, support), statuses
    )


@pytest.mark.slow
@pytest.mark.parametrize("library", table.module_libraries())
def test_a_module_runs_where_its_library_is_declared_and_nowhere_else(here, library):
    (here.folder / "net.py").write_text(MODULES[library])
    here(*OWN, *QUICKLY, f"framework={','.join(DECLARED)}", code=None)
    found = {run.data.params["framework"]: run.data.tags for run in here.runs()}
    for framework, declared in DECLARED.items():
        expected = "ok" if table.has_modules_of(declared, library) else "unsupported"
        assert found[framework]["status"] == expected, found[framework].get("reason")

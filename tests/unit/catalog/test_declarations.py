"""Tasks and precisions are declared once, and the rest of the source asks the declarations."""

import ast

import pytest
from place import FRAMEWORK_YAMLS, ROOT

from duelbench.catalog.precisions import PRECISIONS
from duelbench.catalog.tasks import TASKS
from duelbench.core.abilities import why_unsupported
from duelbench.core.keys import Model, Setup

SOURCE = ROOT / "src/duelbench"


def comparisons_with(names, files):
    """Where one of these names is compared with something, as in ``job.task == "train"``."""
    found = []
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Compare):
                texts = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
                if texts & set(names):
                    found.append(f"{file.relative_to(SOURCE)}:{node.lineno}: {ast.unparse(node)}")
    return found


def test_no_code_tests_for_a_tasks_name():
    assert comparisons_with(TASKS, SOURCE.rglob("*.py")) == []


def test_only_a_backend_tests_for_a_precisions_name():
    shared = [file for file in SOURCE.rglob("*.py") if "backends" not in file.parts]
    assert comparisons_with(PRECISIONS, shared) == []


def test_labels_and_aliases_tell_precisions_and_tasks_apart():
    labels = [precision.label for precision in PRECISIONS.values()]
    declared = [*PRECISIONS.values(), *TASKS.values()]
    names = [name for one in declared for name in (one.name, *one.aliases)]
    assert len(set(labels)) == len(labels) and len(set(names)) == len(names)


@pytest.mark.parametrize("precision", PRECISIONS.values(), ids=PRECISIONS)
def test_a_precision_is_judged_by_a_tolerance_or_else_by_agreement(precision):
    assert (precision.tolerance is None) == precision.is_lossy
    assert (precision.training_tolerance is None) == precision.is_lossy
    assert not PRECISIONS[precision.float_dtype].is_lossy


@pytest.mark.parametrize(
    ("framework", "model", "setup", "reason"),
    [
        ("ort", {"task": "train"}, {}, "task=predict and task=generate, not task=train"),
        ("ort", {"task": "generate"}, {"dtype": "int8"}, "and int4_blocks, not in int8"),
        ("ort", {"task": "generate"}, {"device": "cuda"}, "only with device=cpu"),
        ("ort", {"task": "generate"}, {"options": {"fusions": "true"}}, "without options.fusions"),
        ("ort", {"task": "predict"}, {"dtype": "int4_blocks"}, "int8_blocks, not in int4_blocks"),
        ("ort", {}, {"options": {"block_size": "64"}}, "task=forward without options.block_size"),
        ("ort", {"task": "generate"}, {"dtype": "int4_blocks"}, None),
        ("jax", {"task": "predict"}, {}, "runs task=forward and task=generate, not task=predict"),
        ("jax", {"module": "net:build"}, {}, "runs no module"),
        ("torch", {"task": "generate"}, {"mode": "torchscript"}, "cannot hold task=generate"),
        ("torch", {"task": "train"}, {"dtype": "int8"}, "dtype=int8 has no gradients"),
        ("torch", {}, {"dtype": "int8", "autograd": True}, "dtype=int8 has no gradients"),
        ("torch", {"task": "generate"}, {"dtype": "int8", "mode": "compile"}, None),
        ("keras", {"module": "net:build"}, {}, None),
    ],
)
def test_what_a_backend_lacks_is_known_without_a_worker(framework, model, setup, reason):
    backend = FRAMEWORK_YAMLS[framework]["_target_"]
    found = why_unsupported(Model(**model), Setup(framework=framework, backend=backend, **setup))
    assert reason in found if reason else found is None


def test_an_outside_backend_is_asked_for_every_task():
    setup = Setup(backend="mine.Backend", dtype="int8", offered_dtypes=("int8",))
    assert not any(why_unsupported(Model(task=task), setup) for task in TASKS)

"""Which source files a pass's key holds."""

import os
import shutil
from unittest import mock

import pytest

from duelbench.catalog.frameworks import BUILT_IN
from duelbench.catalog.precisions import INT8
from duelbench.catalog.recipes import PLAIN, RECIPES
from duelbench.catalog.tasks import PREDICT
from duelbench.protocol.failures import Unavailable
from duelbench.protocol.job import Job
from duelbench.worker.graphs import keys, sources

with mock.patch.dict(os.environ):  # these packages switch PyTorch off for transformers
    from duelbench.worker.backends.openvino import passes as openvino
    from duelbench.worker.backends.ort import passes as ort

JOB = Job(backend="", mode="graph", scratch="")
ALL = {"export", "fuse", "quantize", "convert"}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """duelbench's own source, to edit."""
    root = tmp_path_factory.mktemp("source")
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(sources.DUELBENCH.root / "duelbench", root / "duelbench", ignore=ignore)
    return sources.SourceTree(root, only="duelbench")


def digests():
    (quantizing,) = ort.quantizing(INT8, PLAIN)
    code = {
        "export": keys.code_of_export(JOB),
        "fuse": keys.code_of_pass(ort.fusing("bert", "encoder")),
        "quantize": keys.code_of_pass(quantizing),
        "convert": keys.code_of_pass(openvino.CONVERTING),
    }
    return {name: sources.DUELBENCH.digest_of(files) for name, files in code.items()}


@pytest.fixture(scope="module")
def unedited():
    return digests()


@pytest.mark.parametrize(
    ("file", "rebuilt"),
    [
        ("worker/backends/tensorflow/backend.py", set()),
        ("worker/serving/session.py", set()),
        ("worker/backends/ort/engine.py", set()),
        ("worker/graphs/engine.py", set()),
        ("cli.py", set()),
        ("worker/backends/ort/quantize.py", {"quantize"}),
        ("worker/backends/ort/fuse.py", {"fuse"}),
        ("worker/backends/openvino/convert.py", {"convert"}),
        ("worker/backends/pytorch/quirks.py", {"export"}),
        ("worker/checkpoint.py", {"export"}),
        ("portable/embedder.py", {"export"}),
        ("core/max_length.py", {"export"}),
        ("core/inputs.py", ALL),
    ],
)
def test_an_edit_changes_the_keys_of_just_the_passes_that_run_it(
    copy, unedited, monkeypatch, file, rebuilt
):
    monkeypatch.setattr(sources, "DUELBENCH", copy)
    path = copy.root / "duelbench" / file
    text = path.read_text()
    path.write_text(text + "EDITED = True\n")
    edited = digests()
    path.write_text(text)
    assert {name for name in ALL if edited[name] != unedited[name]} == rebuilt


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import numpy, lone", "lone"),
        ("from lone import name", "lone"),
        ("def f():\n  try: pass\n  except OSError:\n    import lone", "lone"),
        ("if TYPE_CHECKING:\n  import lone", ""),
        ("if TYPE_CHECKING: pass\nelse:\n  import lone", "lone"),
        ("import box.a", "__init__ a b"),
        ("from box import b", "__init__ b"),
        ("from box import offered_lazily", "__init__ a b c"),
        ("import_module('box.b')", "__init__ b"),
        ("import_module(f'box.{name}')", "__init__ a b c"),
    ],
)
def test_every_kind_of_import_is_followed(tmp_path, code, expected):
    (tmp_path / "box").mkdir()
    texts = {"start": code, "lone": "import start", "box/a": "from . import b"}
    for name in ("start", "lone", "box/__init__", "box/a", "box/b", "box/c"):
        (tmp_path / f"{name}.py").write_text(texts.get(name, ""))
    files = sources.SourceTree(tmp_path).files_run_by(["start"])
    assert {file.stem for file in files} == {"start", *expected.split()}


def test_a_module_that_has_moved_is_an_error_and_no_empty_key():
    with pytest.raises(Unavailable, match="no source file"):
        sources.DUELBENCH.files_run_by(["duelbench.worker.gone"])


def test_each_lossy_precision_and_recipe_of_onnx_runtime_ends_in_a_pass_of_its_own():
    dtypes = BUILT_IN["ort"].options["recipe"].dtypes
    chains = [
        ort.quantizing(precision, recipe)
        for precision in BUILT_IN["ort"].for_task(PREDICT).precisions
        for recipe in RECIPES.values()
        if precision.is_lossy and (recipe is PLAIN or precision.name in dtypes)
    ]
    assert len({chain[-1].name for chain in chains}) == len(chains) == 7


def test_each_recipe_of_openvino_ends_in_a_function_of_its_own():
    chains = [openvino.quantizing(recipe) for recipe in RECIPES.values()]
    assert len({chain[-1].function for chain in chains}) == len(RECIPES)

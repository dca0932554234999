"""What a chain builds and what it finds in the cache. Its graphs are texts, in real helpers."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from duelbench.core.inputs import Inputs
from duelbench.protocol import processor
from duelbench.protocol.failures import Unavailable
from duelbench.protocol.job import Job
from duelbench.worker.graphs.chain import Graphs
from duelbench.worker.graphs.files import Description
from duelbench.worker.graphs.passes import Export, Pass
from duelbench.worker.graphs.probe import Probe
from duelbench.worker.process import helpers

MINE = """
import importlib
from pathlib import Path

def add(source, target, word="", calibration=None):
    import suffix
    (target / "model.onnx").write_text((source / "model.onnx").read_text() + word + suffix.TEXT)

def add_file(source, target):
    add(source, target, Path(__file__).with_name("word.txt").read_text())

def add_module(source, target, name):
    add(source, target, importlib.import_module(name).TEXT)

def forget(source, target):
    (source / "model.onnx").write_text("changed in place")
"""


def adding(word, **fields):
    return Pass(name=word, function="mine.add", settings={"word": word}, **fields)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A user's config folder."""
    folder = tmp_path / "config"
    folder.mkdir()
    (folder / "mine.py").write_text(MINE)
    (folder / "suffix.py").write_text("TEXT = '.'")
    (folder / "hidden.py").write_text("TEXT = 'h'")
    (folder / "word.txt").write_text("w")
    monkeypatch.syspath_prepend(folder)
    return folder


@pytest.fixture
def get(folder, tmp_path, monkeypatch):
    """Gets a graph as a new setup's worker would, and returns its text and ``graph_cache``."""
    call = helpers.call

    def call_but_export(python, function, job, *arguments):
        if not function.endswith(".to_onnx"):
            return call(python, function, job, *arguments)
        target = Path(arguments[0])
        (target / "model.onnx").write_text("x")
        Probe({}, {}).write(target)
        return Description(facts={}, notes=[]).write(target)

    monkeypatch.setattr(helpers, "call", call_but_export)

    def get(*passes, calibration=None, **fields):
        places = {"scratch": tempfile.mkdtemp(dir=tmp_path), "backend_path": str(folder)}
        job = Job(backend="mine.Backend", mode="graph", **places, **fields)
        graph = Graphs(job, str(tmp_path), dict).get(Export("float32"), passes, calibration)
        graph.entry.release()
        return (graph.entry.folder / "model.onnx").read_text(), graph.facts["graph_cache"]

    return get


def test_chains_share_the_passes_with_which_they_begin(get):
    assert get(adding("a"), adding("b")) == ("xa.b.", "cold")
    assert get(adding("a")) == ("xa.", "warm")
    assert get(adding("b")) == ("xb.", "partly warm")


def test_a_result_outlives_those_that_it_was_made_from(get, tmp_path):
    assert get(adding("a"), adding("b"), cache_limit=1) == ("xa.b.", "cold")
    (kept,) = (path for path in (tmp_path / "graphs").iterdir() if path.is_dir())
    assert kept.name.startswith("a_b-")
    assert get(adding("a"), adding("b"), cache_limit=1) == ("xa.b.", "warm")


def test_rows_count_only_for_the_pass_that_takes_them(get):
    rows = [Inputs(({"input_ids": np.full((1, 2), token)},), 1) for token in (5, 6)]
    chain = adding("a"), adding("b", takes_calibration=True)
    get(*chain, calibration=rows[0])
    assert get(chain[0], calibration=rows[1])[1] == "warm"
    assert get(*chain, calibration=rows[1])[1] == "partly warm"
    with pytest.raises(Unavailable, match="takes calibration rows"):
        get(*chain)


def test_a_users_pass_is_built_again_for_another_processor(get, tmp_path, monkeypatch):
    cpuinfo = tmp_path / "cpuinfo"
    monkeypatch.setattr(processor, "_CPUINFO", cpuinfo)
    states = []
    for flags in ("avx2 avx512_vnni", "avx2", "avx2 avx512_vnni"):
        cpuinfo.write_text(f"model name : Xeon\nflags : {flags}\n")
        states.append(get(adding("a"))[1])
    assert states == ["cold", "partly warm", "warm"]


@pytest.mark.slow
def test_a_users_pass_is_built_again_after_a_change_to_anything_that_it_uses(
    get, folder, monkeypatch
):
    step = Pass(name="mine", function="mine.add_file", files=[folder / "word.txt"])
    assert get(step) == ("xw.", "cold")
    (folder / "hidden.py").write_text("TEXT = 'not imported'")
    assert get(step) == ("xw.", "warm")
    (folder / "suffix.py").write_text("TEXT = '!!'")
    assert get(step) == ("xw!!", "partly warm")
    (folder / "word.txt").write_text("v")
    assert get(step) == ("xv!!", "partly warm")
    (folder / "mine.py").write_text(MINE.replace("+ word +", "+ 2 * word +"))
    assert get(step) == ("xvv!!", "partly warm")
    (folder / "library-2.0.dist-info").mkdir()
    assert get(step)[1] == "partly warm"
    monkeypatch.setenv("MINE", "1")
    assert get(step, env={"MINE": "1"})[1] == "partly warm"


@pytest.mark.parametrize(
    ("function", "settings", "file"),
    [("mine.add_file", {}, "word.txt"), ("mine.add_module", {"name": "hidden"}, "hidden.py")],
)
def test_a_pass_that_uses_what_its_key_lacks_is_never_cached(get, folder, function, settings, file):
    with pytest.raises(Unavailable, match=f"{folder / file}.*is_cached=False"):
        get(Pass(name="mine", function=function, settings=settings))


@pytest.mark.slow
def test_neither_an_uncached_pass_nor_a_later_one_is_kept(get, folder):
    chain = Pass(name="mine", function="mine.add_file", is_cached=False), adding("b")
    assert get(*chain) == ("xw.b.", "cold")
    (folder / "word.txt").write_text("v")
    assert get(*chain) == ("xv.b.", "partly warm")


def test_a_pass_that_writes_no_graph_is_an_error_and_harms_no_other(get):
    with pytest.raises(RuntimeError, match="wrote no graph"):
        get(Pass(name="mine", function="mine.forget"))
    assert get() == ("x", "warm")


def test_a_pass_in_a_module_that_does_not_exist_says_so(get):
    with pytest.raises(Unavailable, match="no module nowhere"):
        get(Pass(name="mine", function="nowhere.add"))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"name": "../up"}, "small letters"),
        ({"function": "add"}, "with its module"),
        ({"function": os.getcwd}, "with its module"),
        ({"settings": {"out": sys.stdout}}, "plain values"),
        ({"files": "word.txt"}, "list of paths"),
    ],
)
def test_a_pass_that_no_key_could_hold_is_refused(fields, words):
    with pytest.raises(ValueError, match=words):
        Pass(**{"name": "mine", "function": "mine.add"} | fields)

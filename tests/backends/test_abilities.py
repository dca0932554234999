"""The manual's table of what each framework runs, cell by cell, on real tiny models."""

import re

import pytest
import tiny_heads
import tiny_media
from own_code import NET, OWN, QUICKLY
from place import FRAMEWORK_YAMLS, ROOT
from probe import TWO_SHAPES, job, ok, run

from duelbench.core.abilities import declaration_of
from duelbench.core.keys import Setup
from duelbench.measure.checks import outputs

FLOATS, INT8 = ("float32", "bfloat16", "float16"), ("int8", "int8_static")
PAGE = (ROOT / "docs/frameworks.md").read_text()
_HEAD, _RULE, *_ROWS = (
    [cell.strip().replace("`", "") for cell in line.strip("|").split("|")]
    for line in re.search(r"^\| \|.*?\n\n", PAGE, re.MULTILINE | re.DOTALL)[0].strip().splitlines()
)
FRAMEWORKS = _HEAD[1:]
TABLE = {title: dict(zip(FRAMEWORKS, cells, strict=True)) for title, *cells in _ROWS}
STATUSES = {"yes": {"ok"}, "no": {"unsupported"}, "some": {"ok", "unsupported"}}
KERAS_NET = """
import keras
import numpy as np

def build():
    return keras.Sequential([keras.Input((None, 16)), keras.layers.Dense(8)])

def example(batch, seq_len):
    return (np.random.rand(batch, seq_len, 16),)
"""
MODULES = {"A PyTorch module": NET, "A Keras module": KERAS_NET}
DECLARED = {
    "device=cuda": lambda declared: "cuda" in declared.devices,
    "tune and export": lambda declared: bool(declared.script),
}
PROBED = [title for title in TABLE if title not in MODULES | DECLARED]


def jobs_for(heads, media, mode):
    """Where another file has the same cell, this is the same job, and so it runs only once."""

    def on_files(name, **fields):
        return tiny_media.job(media, name, mode, **fields)

    return {
        "forward on random ids": job("bert", mode, TWO_SHAPES),
        "forward on images": on_files("vit", batches=[4], task="forward"),
        "forward on audio": on_files("ctc", batches=[4], task="forward"),
        "predict on texts": tiny_heads.job(heads, "nli", mode),
        "predict on images": on_files("vit"),
        "predict on audio": on_files("ctc"),
        "generate on texts": on_files("gpt2", batches=[4], padding="max_length"),
        "generate on audio": on_files("whisper"),
        "train on random ids": job("bert", mode, task="train"),
        "float32": job("bert", mode, TWO_SHAPES),
        **{dtype: job("bert", mode, dtype=dtype) for dtype in (*FLOATS[1:], "int8")},
        "int8_static": tiny_heads.job_for_int8(heads, mode, "int8_static"),
    }


def job_of(title, framework):
    is_quicker_eager = framework in ("tf", "keras")
    mode = FRAMEWORK_YAMLS[framework]["modes"]["eager" if is_quicker_eager else "none"]
    return jobs_for(tiny_heads.home(), tiny_media.home(), mode)[title]


def test_it_lacks_no_framework_task_or_dtype():
    assert sorted(FRAMEWORKS) == sorted(FRAMEWORK_YAMLS)
    assert list(jobs_for(ROOT, ROOT, "")) == PROBED and {*FLOATS, *INT8} < TABLE.keys()


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("title", PROBED)
def test_each_task_input_and_dtype_is_refused_or_computes_what_pytorch_does(title, framework):
    answers = run(framework, wish := job_of(title, framework))
    status = answers[-1].get("status", "ok")
    assert status in STATUSES[TABLE[title][framework]], answers[-1].get("traceback")
    if status != "ok":
        return
    reference = ok(run("torch", job_of(title, "torch") | {"dtype": "float32"}))
    sides, dtype = (answers[0]["outputs"], reference["outputs"]), wish["dtype"]
    if dtype in INT8:
        assert float(answers[0]["facts"]["int8_share"]) > 0.9
        assert outputs.output_cosine(*sides) > 0.9
    else:
        assert dtype in answers[0]["facts"]["compute_dtype"].split("+")
        assert outputs.output_error(*sides) < outputs.TOLERANCE[dtype]


@pytest.mark.slow
@pytest.mark.parametrize("title", MODULES)
def test_each_kind_of_module_runs_or_is_refused_as_it_says(here, title):
    (here.folder / "net.py").write_text(MODULES[title])
    here(*OWN, *QUICKLY, f"framework={','.join(FRAMEWORKS)}", code=None)
    found = {run.data.params["framework"]: run.data.tags for run in here.runs()}
    for framework, word in TABLE[title].items():
        assert found[framework]["status"] in STATUSES[word], found[framework].get("reason")


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_it_agrees_with_what_planning_is_told(framework):
    declared = declaration_of(Setup(backend=FRAMEWORK_YAMLS[framework]["_target_"]))
    told = {title: has(declared) for title, has in DECLARED.items()}
    told |= {dtype: dtype in declared.dtypes_on("cpu") for dtype in (*FLOATS, *INT8)}
    assert told == {title: TABLE[title][framework] != "no" for title in told}

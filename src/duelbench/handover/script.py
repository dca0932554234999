"""The text files of a handed-over folder: ``predict.py``, its requirements and its README."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from duelbench.cells import Cell
from duelbench.frameworks import declaration_of
from duelbench.measure.environment import threads_of
from duelbench.media import TEXT
from duelbench.report import digits
from duelbench.report.markdown import escaped
from duelbench.secrecy import HIDDEN
from duelbench.worker.replies import Handed

_PRINTS = {
    "classifier": "`label` and `score`",
    "multi-label classifier": "`labels` and `scores`",
    "scorer": "`score`, which is the model's raw output",
    "embedder": "`embedding`",
    "masked words": "`words` and `token_ids`, one for each mask in the text",
    "token classifier": "`entities`, each with its `label`, `text`, `start`, `end` and `tokens`",
    "question answering": "the answer's `text`, and its `start`, `end` and `tokens`",
    "speech": "the transcript as `text`",
}
_ENGINES = {"pytorch": "PyTorch", "ort": "ONNX Runtime", "openvino": "OpenVINO"}
_QUIET = {"ort": {"ORT_DISABLE_TELEMETRY": "1"}, "openvino": {"OPENVINO_TELEMETRY_OPTOUT": "1"}}


@functools.cache
def _templates() -> jinja2.Environment:
    """Whatever a user or a checkpoint wrote passes one of the two filters."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"literal": repr, "prose": escaped}
    return templates


def _reads(head: str, medium: str) -> str:
    if medium != TEXT:
        return "a file's path"
    if head == "question answering":
        return "a question, a tab and its context"
    return "a text" + ", or two texts with a tab between them" * (head != "embedder")


def _variables(cell: Cell, script: str) -> dict[str, str]:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads_of(cell.setup)))
    own = threads if script == "pytorch" else {"USE_TORCH": "0", **_QUIET[script]}
    given = {name: value for name, value in cell.setup.env.items() if value != HIDDEN}
    return {"TRANSFORMERS_VERBOSITY": "error", "USE_TF": "0"} | own | given


def texts_of(
    cell: Cell, handed: Handed, measured: Sequence[str], notes: Sequence[str]
) -> dict[str, str]:
    """By their files' names. ``measured`` and ``notes`` are sentences for the README."""
    setup, workload, told = cell.setup, cell.workload, handed["script"]
    script = str(declaration_of(setup).script)
    settings = [setup.label, digits.count(threads_of(setup), "thread"), f"batch {workload.batch}"]
    values: dict[str, Any] = told | {
        "batch": workload.batch,
        "padding": workload.padding,
        "padding_of_clips": "max_length" if workload.padding == "max_length" else "longest",
        "trusts": workload.trust_remote_code,
        "mode": setup.mode,
        "dtype": setup.dtype,
        "options": setup.options,
        "threads": threads_of(setup),
        "card": setup.device_index if setup.device == "cuda" else None,
        "allows_tf32": setup.options.get("tf32") == "true",
        "variables": _variables(cell, script),
        "reads": _reads(told["head"], told["medium"]),
    }
    readme = _templates().get_template("README.md.jinja").render(
        values,
        model=workload.model,
        engine=_ENGINES[script],
        settings_in_words=", ".join(settings),
        prints=_PRINTS[told["head"]],
        measured=measured,
        notes=notes,
    )  # fmt: skip
    return {
        "predict.py": _templates().get_template(f"{script}.py.jinja").render(values),
        "requirements.txt": "".join(f"{line}\n" for line in requirements_of(handed)),
        "README.md": readme,
    }


def requirements_of(handed: Handed) -> list[str]:
    """Without a build's mark, such as ``+cpu``, which PyPI does not have."""
    versions = sorted(handed["requirements"].items())
    return [f"{name}=={version.partition('+')[0]}" for name, version in versions]


def loader_of(medium: str) -> str:
    """The module through which MLflow serves ``predict.py``."""
    return _templates().get_template("serving.py.jinja").render(medium=medium)

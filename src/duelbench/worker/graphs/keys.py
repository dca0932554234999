"""The keys under which the results of passes are cached.

A key holds all that decides what one pass writes, and as little else as is safe.
"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from duelbench.core.abilities import exporter_of
from duelbench.core.inputs import Inputs
from duelbench.protocol import processor
from duelbench.protocol.failures import Unavailable
from duelbench.protocol.job import Job
from duelbench.worker.graphs import running, sources
from duelbench.worker.graphs.files import digest_of
from duelbench.worker.graphs.passes import Pass
from duelbench.worker.process import helpers

if TYPE_CHECKING:
    from duelbench.worker.checkpoint import Checkpoint

Key = dict[str, Any]

_LIBRARIES_OF_THE_EXPORT = (
    "torch", "transformers", "onnx", "onnxscript", "onnx_ir", "onnxruntime-genai", "numpy",
)  # fmt: skip
#: Variables that begin so could change what the libraries of built-in passes write.
_VARIABLES_OF_LIBRARIES = ("PYTHON", "TORCH", "PYTORCH", "TRANSFORMERS", "ONNX", "NNCF")


def key_of_checkpoint(checkpoint: "Checkpoint") -> Key:
    """Return what decides a checkpoint's export, apart from the settings of the ``Export``."""
    job = checkpoint.job
    commit = checkpoint.files.facts.get("model_commit")
    return {
        "files": commit or digest_of(_files_of_folder(checkpoint)),
        "model": [job.config, job.weights, job.seed, job.task, checkpoint.head.unpooled_tokens],
        "variables": {
            name: value
            for name, value in job.env.items()
            if name.startswith(_VARIABLES_OF_LIBRARIES)
        },
        "libraries": _versions_for_the_export(job),
        "code": sources.DUELBENCH.digest_of(code_of_export(job)),
    }


def key_of_pass(job: Job, step: Pass, previous: Key, calibration: Inputs | None) -> Key:
    """Return what decides the result of a pass. ``previous`` is the key of the one before it.

    That key stands for the graph that the pass reads. So a result is found even after the cache
    has dropped the graphs that it was made from.
    """
    key = {
        "previous": previous,
        "function": step.function,
        "settings": dict(step.settings),
        "libraries": helpers.versions_of(job, step.libraries),
        "files": _digest_of_data(step),
        "calibration": calibration.digest if calibration else None,
    }
    if step.is_built_in:
        return key | {"code": sources.DUELBENCH.digest_of(code_of_pass(step))}
    if not step.is_cached:  # its result lasts no longer than its setup's workers
        return key
    return key | _surroundings_of_users_pass(job, step)


def code_of_export(job: Job) -> list[Path]:
    """Return duelbench's source files that an export can run."""
    return sources.DUELBENCH.files_run_by([helpers.__name__, exporter_of(job)])


def code_of_pass(step: Pass) -> list[Path]:
    """Return duelbench's source files that a built-in pass can run."""
    return sources.DUELBENCH.files_run_by([helpers.__name__, running.__name__, step.module])


def _surroundings_of_users_pass(job: Job, step: Pass) -> Key:
    """Return the user's code, and all else that it may use, since nothing says what it does."""
    users_tree = sources.tree_of(step.module)
    return {
        "code": sources.DUELBENCH.digest_of(sources.DUELBENCH.files_of_package("duelbench")),
        "users_code": users_tree.digest_of(users_tree.files_run_by([step.module])),
        "installed": [sys.version, *_installed_packages()],
        "variables": {name: os.environ.get(name) for name in job.env},
        # A cluster's nodes may share a cache, and a pass may fit its graph to the one that runs it.
        "processor": processor.tags_of_this_machine(),
    }


def _installed_packages() -> list[str]:
    """Return the names of their records, which hold the versions. Reading those takes a second."""
    records = (record for folder in sys.path for record in Path(folder).glob("*.*-info"))
    return sorted({record.name for record in records})


def _digest_of_data(step: Pass) -> str:
    try:
        return digest_of(map(Path, step.files))
    except OSError as error:
        raise Unavailable(
            f"cannot read {error.filename}, a file of the pass {step.name}: {error.strerror}"
        ) from error


def _versions_for_the_export(job: Job) -> dict[str, str]:
    """Return the versions of the libraries in the environment that exports."""
    python = helpers.python_with_pytorch(job)
    if python == sys.executable:
        return helpers.versions_of(job, _LIBRARIES_OF_THE_EXPORT)
    function = f"{helpers.__name__}.versions_of"
    return dict(helpers.call(python, function, job, _LIBRARIES_OF_THE_EXPORT))


def _files_of_folder(checkpoint: "Checkpoint") -> list[Path]:
    """Return a local checkpoint's settings and weights, which training may write anew in place."""
    job = checkpoint.job
    if job.config:  # a preset, which has no folder
        return []
    folder = Path(str(job.source))
    settings = [*folder.glob("*.json"), *folder.glob("[0-9]_*/*.json")]
    weights = checkpoint.weight_files() if job.weights == "pretrained" else []
    weights_of_head = [step.weights for step in checkpoint.head.steps if step.weights]
    return [*sorted(settings), *weights, *weights_of_head]

"""What to tell a user whose model is not in this worker's version of transformers."""

import shlex
import sys

import transformers

from duelbench.catalog import transformers4
from duelbench.core.abilities import declaration_of
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable, Unsupported

IS_TRANSFORMERS_4 = transformers4.is_version_4(transformers.__version__)


def refuse_unknown_type(model_type: str, job: Job) -> None:
    """Raise ``Unsupported``, with the cure, unless this transformers has models of that type."""
    if model_type in transformers.CONFIG_MAPPING:
        return
    if model_type in transformers4.DROPPED_MODEL_TYPES:
        cure = f"only transformers 4 has one, so {_cure_for_needing_4(job)}"
    elif declaration_of(job).needs_transformers_4:
        cure = "no later one has TensorFlow models, so use framework=torch or ort"
    else:
        upgrade = shlex.join([sys.executable, "-m", "pip", "install", "--upgrade", "transformers"])
        cure = f"if that name is right, a later one may have it, so run: {upgrade}"
        if IS_TRANSFORMERS_4:
            cure += f" (after which framework=tf needs `{transformers4.ADDING_COMMAND}`)"
    raise Unsupported(f"transformers {transformers.__version__} has no {model_type} model; {cure}")


def refuse_5_for_tensorflow() -> None:
    """Raise ``Unavailable``, with the cure, unless this transformers has TensorFlow models."""
    if not IS_TRANSFORMERS_4:
        raise Unavailable(
            f"transformers {transformers.__version__} has no TensorFlow models; "
            f"run `{transformers4.ADDING_COMMAND}`, "
            f"or name a Python that has '{transformers4.REQUIREMENT}'"
        )


def _cure_for_needing_4(job: Job) -> str:
    """Return the words that tell a user how to give this job transformers 4."""
    if job.python:
        return f"name a Python that has '{transformers4.REQUIREMENT}' in place of {job.python}"
    return f"run `{transformers4.ADDING_COMMAND}`"

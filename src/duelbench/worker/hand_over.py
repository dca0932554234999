"""Write a prepared model's files for its user, and say what a script has to know to run them."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.protocol.replies import Handed
from duelbench.worker.backend import Program
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models import decoding
from duelbench.worker.models.model_config import TIMM
from duelbench.worker.models.versions import IS_TRANSFORMERS_4
from duelbench.worker.process import helpers

#: The packages that a script reads each medium's files with.
_READERS = {TEXT: (), IMAGES: ("pillow",), AUDIO: ("scipy", "soundfile")}
#: What each way of resizing images needs besides, whichever engine runs the model.
_PACKAGES_BY_RESIZER = {
    "timm": ("timm", "torch", "torchvision"),
    "torchvision": ("torch", "torchvision"),
}


class WrittenModel(NamedTuple):
    """What a backend's ``write_model`` returns."""

    #: What the script has to know of the files, by the names in the backend's template.
    script: dict[str, Any]
    #: The packages that the script needs to run the model, each with its version.
    requirements: dict[str, str]


def copy_files(paths: Iterable[Path], folder: Path) -> None:
    for path in paths:
        shutil.copyfile(path, folder / path.name)


def hand_over(backend: Any, program: Program, folder: Path) -> Handed:
    """Write the model, its config and its preprocessing into a new folder.

    ``backend`` is a built-in one that has ``write_model``.
    """
    # Here, since backends import this module, and a worker's memory should not hold processors.
    from duelbench.worker.inputs import media_inputs

    checkpoint: Checkpoint = backend.checkpoint
    folder.mkdir()
    model: WrittenModel = backend.write_model(program, folder)
    _copy_config(checkpoint, folder)
    if checkpoint.medium == TEXT:
        preprocessing = _write_tokenizer(checkpoint, folder)
    else:
        preprocessing = _write_processor(checkpoint, folder)
    script = model.script | preprocessing
    if checkpoint.job.task_kind.generates:
        script["end_tokens"] = checkpoint.end_tokens
        script["unapplied"] = decoding.note_on_unapplied(checkpoint.decoding_settings)
    else:
        (folder / "labels.json").write_text(json.dumps(media_inputs.labels_of(checkpoint)))
    script |= {"activation": checkpoint.head.activation, "has_lengths": checkpoint.has_lengths}
    script["resizer"] = _resizer_of(checkpoint)
    packages = ["numpy", "transformers", *_READERS[checkpoint.medium]]
    if checkpoint.job.chat:
        packages.append("jinja2")  # in which chat templates are written
    packages += _PACKAGES_BY_RESIZER.get(script["resizer"], ())
    requirements = helpers.versions_of(checkpoint.job, packages) | model.requirements
    return {"script": script, "requirements": requirements}


def _resizer_of(checkpoint: Checkpoint) -> str | None:
    """Return the library that resizes images here, where a script must be held to the same one.

    transformers 5 takes torchvision if that is installed, and otherwise Pillow. Their pixels differ
    by enough to move a score in its third decimal.
    """
    if checkpoint.model_type == TIMM:
        return "timm"
    if checkpoint.medium != IMAGES or IS_TRANSFORMERS_4:
        return None
    return "torchvision" if helpers.versions_of(checkpoint.job, ["torchvision"]) else "pil"


def _copy_config(checkpoint: Checkpoint, folder: Path) -> None:
    """Copy the config, by which transformers picks a tokeniser's class, and any trusted code."""
    config = checkpoint.files.config()
    copy_files([config], folder)
    if checkpoint.job.trust_remote_code:
        copy_files(config.parent.glob("*.py"), folder)


def _write_tokenizer(checkpoint: Checkpoint, folder: Path) -> dict[str, Any]:
    """Save the tokeniser, and return what a script has to know to use it."""
    from duelbench.worker.inputs import texts

    checkpoint.tokenizer.save_pretrained(folder)
    head = checkpoint.head
    padding = texts.padding_of(checkpoint)
    return {
        "own_limit": texts.own_limit(checkpoint),
        "lowers": head.lowers,
        "prompt": head.prompt_for(checkpoint.job.prompt),
        "prompts": dict(head.prompts),
        "is_prompt_fixed": not head.pools_prompt,
        "padding_id": padding.token_id,
        "pads_left": padding.is_left,
    }


def _write_processor(checkpoint: Checkpoint, folder: Path) -> dict[str, Any]:
    """Save the processor of images or audio, and return what a script has to know to use it."""
    from duelbench.worker.inputs import media_inputs

    if checkpoint.model_type != TIMM:  # whose processor is described in the config
        media_inputs.processor_of(checkpoint).save_pretrained(folder)
    return {
        "is_grey": media_inputs.is_grey(checkpoint),
        "convolutions": media_inputs.convolutions_of(checkpoint),
    }

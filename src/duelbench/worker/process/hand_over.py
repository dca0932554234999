"""Write a prepared model's files for its user, and say what a script has to know to run them."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.protocol.replies import Handed
from duelbench.worker.backend import Program
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models.model_config import TIMM
from duelbench.worker.process import helpers

_READERS = {TEXT: (), IMAGES: ("pillow",), AUDIO: ("scipy", "soundfile")}
#: timm's processor is made of torchvision's transforms, whichever engine runs the model.
_FOR_TIMM = ("timm", "torch", "torchvision")


def copy_files(paths: Iterable[Path], folder: Path) -> None:
    for path in paths:
        shutil.copyfile(path, folder / path.name)


def hand_over(backend: Any, program: Program, folder: Path) -> Handed:
    """``backend`` is a built-in one with ``write_model``."""
    # Here, since backends import this module, and a worker's memory should not hold processors.
    from duelbench.worker.inputs import media_inputs

    checkpoint: Checkpoint = backend.checkpoint
    medium = checkpoint.medium
    folder.mkdir()
    script, packages = backend.write_model(program, folder)
    # With the config, by which transformers picks a tokeniser's class.
    config = checkpoint.files.config()
    own_code = config.parent.glob("*.py") if checkpoint.job.trust_remote_code else ()
    copy_files([config, *own_code], folder)
    if medium == TEXT:
        checkpoint.tokenizer.save_pretrained(folder)
        script |= _of_texts(checkpoint)
    else:
        if checkpoint.model_type != TIMM:  # whose processor is described in the config
            media_inputs.processor_of(checkpoint).save_pretrained(folder)
        script["is_grey"] = media_inputs.is_grey(checkpoint)
        script["convolutions"] = media_inputs.convolutions_of(checkpoint)
    (folder / "labels.json").write_text(json.dumps(media_inputs.labels_of(checkpoint)))
    script |= {"activation": checkpoint.head.activation, "has_lengths": checkpoint.has_lengths}
    packages = ["numpy", "transformers", *packages, *_READERS[medium]]
    if checkpoint.model_type == TIMM:
        packages += _FOR_TIMM
    return {"script": script, "requirements": helpers.versions_of(checkpoint.job, packages)}


def _of_texts(checkpoint: Checkpoint) -> dict[str, Any]:
    from duelbench.worker.inputs import texts

    head, padding = checkpoint.head, texts.padding_of(checkpoint)
    return {
        "own_limit": texts.own_limit(checkpoint),
        "lowers": head.lowers,
        "prompt": head.prompt_for(checkpoint.job.prompt),
        "prompts": dict(head.prompts),
        "is_prompt_fixed": not head.pools_prompt,
        "padding_id": padding.token_id,
        "pads_left": padding.is_left,
    }

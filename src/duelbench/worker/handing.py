"""Write a prepared model's files for its user, and say what a script has to know to run them."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from duelbench.inputs import Inputs
from duelbench.media import AUDIO, IMAGES, TEXT
from duelbench.worker import helpers
from duelbench.worker.backend import Program
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.replies import Handed

_READERS = {TEXT: (), IMAGES: ("pillow",), AUDIO: ("scipy", "soundfile")}


def copy_files(paths: Iterable[Path], folder: Path) -> None:
    for path in paths:
        shutil.copyfile(path, folder / path.name)


def hand_over(backend: Any, program: Program, folder: Path, rows: Inputs) -> Handed:
    """``backend`` is a built-in one with ``write_model``."""
    # Here, since backends import this module, and a worker's memory should not hold tokenisers.
    from duelbench.worker import recordings
    from duelbench.worker.texts import tokenizer_of

    checkpoint: Checkpoint = backend.checkpoint
    head, medium = checkpoint.head, checkpoint.medium
    folder.mkdir()
    script, packages = backend.write_model(program, folder)
    # With the config, by which transformers picks a tokeniser's class.
    config = checkpoint.files.config()
    own_code = config.parent.glob("*.py") if checkpoint.job.trust_remote_code else ()
    copy_files([config, *own_code], folder)
    saved = tokenizer_of(checkpoint) if medium == TEXT else recordings.processor_of(checkpoint)
    saved.save_pretrained(folder)
    names = recordings.pieces_of(checkpoint) if head.kind == "speech" else checkpoint.classes
    (folder / "labels.json").write_text(json.dumps(names))
    script |= {
        "head": head.kind,
        "medium": medium,
        "lowers": bool(head.settings.get("do_lower_case")),
        "is_grey": getattr(checkpoint.config, "num_channels", 3) == 1,
        "longest": rows.longest,
    }
    weights = checkpoint.weight_files() if checkpoint.files.is_folder else []
    packages = ("numpy", "transformers", *packages, *_READERS[medium])
    return {
        "script": script,
        "requirements": helpers.versions_of(checkpoint.job, packages),
        "scores": _scores(program, rows, len(names)) if head.kind == "classifier" else [],
        "weights_saved_s": max((path.stat().st_mtime for path in weights), default=None),
    }


def _scores(program: Program, rows: Inputs, classes: int) -> list[float]:
    logits = program.outputs_for(rows)["logits"].reshape(-1, classes).astype(float)
    return list((1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)).tolist())

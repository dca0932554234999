"""What Whisper may write at each step, so that every framework decodes it alike."""

import json
from typing import Any

import numpy as np

from duelbench.worker.backend import Array, Unavailable
from duelbench.worker.checkpoint import Checkpoint

#: Positions in a transcript, whose start mark is at 0.
_LANGUAGE_POSITION = 1
_TASK_POSITION = 2


def rules_of(checkpoint: Checkpoint) -> Array:
    """Return a line to add to the scores of each step: 0 for a token that is allowed, else -inf.

    The first lines write the opening: the language, the task, and "no timestamps". The line after
    them is for the first token of the text, and the last line for all later steps.
    """
    path = checkpoint.files.file("generation_config.json")
    if not path:
        raise Unavailable(f"{checkpoint.job.source} lacks generation_config.json; save it there")
    settings = json.loads(path.read_bytes())
    opening = _opening(settings)
    first_text_step = len(opening)
    rules = np.zeros((first_text_step + 2, checkpoint.config.vocab_size), np.float32)
    for step, allowed_ids in enumerate(opening):
        rules[step] = -np.inf
        rules[step, allowed_ids] = 0
    rules[first_text_step:, settings.get("suppress_tokens") or []] = -np.inf
    rules[first_text_step, settings.get("begin_suppress_tokens") or []] = -np.inf
    return rules


def _opening(settings: dict[str, Any]) -> list[list[int]]:
    """Return the ids that are allowed at each step of the opening."""
    language_ids = list((settings.get("lang_to_id") or {}).values())
    forced_ids = _forced_ids(settings)
    opening = []
    for position in sorted(forced_ids):
        token_id = forced_ids[position]
        opening.append([token_id] if token_id else language_ids)
    no_timestamps_id = settings.get("no_timestamps_token_id")
    if no_timestamps_id is not None and [no_timestamps_id] not in opening:
        opening.append([no_timestamps_id])
    return opening


def _forced_ids(settings: dict[str, Any]) -> dict[int, int | None]:
    """Return the id that is forced at each position. None lets the model choose a language."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    forced_ids = dict(settings.get("forced_decoder_ids") or ())
    language_ids = settings.get("lang_to_id")
    if not language_ids:  # the model knows only English
        return forced_ids
    language = str(settings.get("language") or "").lower()
    if language:  # which may be a token, a code or a name
        token = f"<|{TO_LANGUAGE_CODE.get(language, language)}|>"
        forced_ids[_LANGUAGE_POSITION] = language_ids.get(language) or language_ids[token]
    forced_ids.setdefault(_LANGUAGE_POSITION, None)
    task_ids = settings["task_to_id"]
    forced_ids[_TASK_POSITION] = (
        task_ids.get(settings.get("task"))
        or forced_ids.get(_TASK_POSITION)
        or task_ids["transcribe"]
    )
    return forced_ids

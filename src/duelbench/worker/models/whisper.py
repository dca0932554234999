"""What Whisper may write at each step, so that every framework decodes it alike."""

import json
from typing import Any

import numpy as np

from duelbench.worker.backend import Array, Unavailable
from duelbench.worker.checkpoint import Checkpoint


def rules_of(checkpoint: Checkpoint) -> Array:
    """A row to add to the scores of each step, whose last one holds for all later steps.

    All rows but two write the opening: the language, the task, and "no timestamps".
    """
    if not (path := checkpoint.files.file("generation_config.json")):
        raise Unavailable(f"{checkpoint.job.source} lacks generation_config.json; save it there")
    settings = json.loads(path.read_bytes())
    opening = _opening(settings)
    rules = np.zeros((len(opening) + 2, checkpoint.config.vocab_size), np.float32)
    for step, allowed in enumerate(opening):
        rules[step] = -np.inf
        rules[step, allowed] = 0
    rules[-2:, settings.get("suppress_tokens") or []] = -np.inf
    rules[-2, settings.get("begin_suppress_tokens") or []] = -np.inf
    return rules


def _opening(settings: dict[str, Any]) -> list[list[int]]:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    forced = dict(settings.get("forced_decoder_ids") or ())
    if languages := settings.get("lang_to_id") or {}:
        tasks = settings["task_to_id"]
        if name := str(settings.get("language") or "").lower():
            forced[1] = languages.get(name) or languages[f"<|{TO_LANGUAGE_CODE.get(name, name)}|>"]
        forced[2] = tasks.get(settings.get("task")) or forced.get(2) or tasks["transcribe"]
        forced.setdefault(1, None)
    opening = [[one] if one else [*languages.values()] for _, one in sorted(forced.items())]
    plain = settings.get("no_timestamps_token_id")
    return opening if plain is None or [plain] in opening else [*opening, [plain]]

"""What a generator's makers saved about how it writes."""

import json
from collections.abc import Mapping
from typing import Any

from duelbench.errors import one_after_another
from duelbench.worker.models.model_files import ModelFiles

_GENERATION_CONFIG = "generation_config.json"
#: The settings that change a text, each with the value at which it does nothing.
_NEUTRAL_SETTINGS = {
    "do_sample": False,
    "num_beams": 1,
    "repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "bad_words_ids": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "sequence_bias": None,
    "stop_strings": None,
}


def saved_settings(config: Any, files: ModelFiles | None) -> Mapping[str, Any]:
    """Return its generation config. Without that file, transformers goes by the model's config."""
    file = files.file(_GENERATION_CONFIG, must_know=False) if files else None
    return dict(json.loads(file.read_bytes()) if file else config.to_dict())


def end_tokens_in(settings: Mapping[str, Any]) -> list[int]:
    """Return the tokens with which it ends a text."""
    saved = settings.get("eos_token_id")
    if saved is None:
        return []
    return saved if isinstance(saved, list) else [saved]


def note_on_unapplied(settings: Mapping[str, Any]) -> str:
    """Name the settings that ``pipeline`` would apply and greedy decoding does not, if any."""
    unapplied = [
        name
        for name, neutral in _NEUTRAL_SETTINGS.items()
        if settings.get(name) not in (None, neutral, [])
    ]
    if not unapplied:
        return ""
    return (
        "decoding is greedy, so the text is not the one that the checkpoint's own "
        f"{one_after_another(unapplied, 'and')} would give"
    )


def short_rope_limit(config: Any) -> int | None:
    """Return the length beyond which a model such as Phi-3.5 encodes all positions anew."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return None
    return int(rope["original_max_position_embeddings"])

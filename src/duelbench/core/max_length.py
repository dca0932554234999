"""The longest input that a model takes, read from its config as a plain mapping."""

from collections.abc import Mapping
from typing import Any

from duelbench.core.keys import Workload

#: The names that configs give to their count of positions. The first that a config has holds.
_POSITION_KEYS = (
    "max_position_embeddings", "n_positions", "max_encoder_position_embeddings", "max_seq_len",
)  # fmt: skip

#: These have relative positions: the count in the config is only the length they were trained on.
_UNLIMITED_TYPES = frozenset({
    "bloom", "funnel", "longt5", "mt5", "switch_transformers", "t5", "transfo-xl", "umt5", "xlnet",
})  # fmt: skip

#: Their positions start after the pad id, so RoBERTa's 514 rows hold 512 tokens.
_TYPES_THAT_START_AFTER_PADDING = frozenset({
    "camembert", "data2vec-text", "esm", "ibert", "longformer", "luke", "mpnet", "roberta",
    "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod",
})  # fmt: skip
_USUAL_PAD_ID = 1

#: Other kinds of rope scaling have the stretched length in their count of positions already.
_ROPE_KINDS_THAT_STRETCH = ("linear", "dynamic", "yarn")


def longest(config: Mapping[str, Any]) -> int | None:
    """Return the most tokens that a model of this config takes, or None if it has no limit."""
    if isinstance(config.get("text_config"), Mapping):
        return longest(config["text_config"])
    model_type = config.get("model_type", "")
    has_only_relative_positions = config.get("position_biased_input") is False  # as DeBERTa has
    if model_type in _UNLIMITED_TYPES or has_only_relative_positions:
        return None
    counts = [config[key] for key in _POSITION_KEYS if isinstance(config.get(key), int)]
    if not counts or counts[0] <= 0:
        return None
    positions = counts[0]
    if model_type in _TYPES_THAT_START_AFTER_PADDING:
        pad_id = config.get("pad_token_id")
        positions -= (_USUAL_PAD_ID if pad_id is None else pad_id) + 1
    rope = config.get("rope_scaling") or config.get("rope_parameters")  # renamed in transformers 5
    return int(max(positions, _stretched(positions, rope)))


def _stretched(positions: int, rope: object) -> float:
    """Return the length to which a config's rope scaling stretches these positions.

    ``rope`` holds the settings themselves, or several sets of them, of which the longest counts.
    """
    if not isinstance(rope, Mapping):
        return positions
    kind = rope.get("rope_type") or rope.get("type")
    factor = rope.get("factor")
    if kind not in _ROPE_KINDS_THAT_STRETCH or not isinstance(factor, int | float):
        return max([positions, *(_stretched(positions, inner) for inner in rope.values())])
    trained_on = rope.get("original_max_position_embeddings")
    if kind == "yarn" and isinstance(trained_on, int):
        return float(factor * trained_on)
    return float(factor * positions)


def is_too_long(workload: Workload) -> bool | None:
    """Return whether the workload's sequences are longer than its model takes.

    Return None where the limit is in a checkpoint's config, which only a worker reads.
    """
    if not workload.config:
        return False if workload.module else None
    limit = longest(workload.config)
    if not limit:
        return False
    return workload.positions > limit

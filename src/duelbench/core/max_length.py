"""The longest input that a model takes, read from its config as a plain mapping."""

from collections.abc import Mapping
from typing import Any

from duelbench.core.keys import Workload

_KEYS = ("max_position_embeddings", "n_positions", "max_encoder_position_embeddings", "max_seq_len")

# Relative positions: the count in the config is only the length that it was trained on.
_UNLIMITED = frozenset({
    "bloom", "funnel", "longt5", "mt5", "switch_transformers", "t5", "transfo-xl", "umt5", "xlnet",
})  # fmt: skip

# Positions start after the pad id, so RoBERTa's 514 rows hold 512 tokens.
_AFTER_PADDING = frozenset({
    "camembert", "data2vec-text", "esm", "ibert", "longformer", "luke", "mpnet", "roberta",
    "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod",
})  # fmt: skip


def longest(config: Mapping[str, Any]) -> int | None:
    """None where there is no limit."""
    if isinstance(config.get("text_config"), Mapping):
        return longest(config["text_config"])
    model_type = config.get("model_type", "")
    relative_only = config.get("position_biased_input") is False  # DeBERTa
    if model_type in _UNLIMITED or relative_only:
        return None
    count = next((config[key] for key in _KEYS if isinstance(config.get(key), int)), 0)
    if count <= 0:
        return None
    if model_type in _AFTER_PADDING:
        pad_id = config.get("pad_token_id")
        count -= (1 if pad_id is None else pad_id) + 1
    return int(max(count, _stretched(config, count)))


def _stretched(config: Mapping[str, Any], count: int) -> float:
    """By rope scaling. Other kinds than these have the stretched length in ``count`` already."""
    rope = config.get("rope_scaling") or config.get("rope_parameters")  # renamed in transformers 5
    if not isinstance(rope, Mapping):
        return count
    kind, factor = rope.get("rope_type") or rope.get("type"), rope.get("factor")
    if kind not in ("linear", "dynamic", "yarn") or not isinstance(factor, int | float):
        return max([count, *(_stretched({"rope_scaling": one}, count) for one in rope.values())])
    original = rope.get("original_max_position_embeddings") if kind == "yarn" else None
    return float(factor * (original if isinstance(original, int) else count))


def is_too_long(workload: Workload) -> bool | None:
    """None where the limit is in a checkpoint's config, which only a worker reads."""
    if not workload.config:
        return False if workload.module else None
    return workload.positions > (longest(workload.config) or workload.positions)

"""The longest input that a model takes, read from its config as a plain mapping."""

from collections.abc import Mapping
from typing import Any

from duelbench.keys import Workload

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
    return int(count)


def is_too_long(workload: Workload) -> bool | None:
    """None where the limit is in a checkpoint's config, which only a worker reads."""
    if not workload.config:
        return None
    return workload.positions > (longest(workload.config) or workload.positions)

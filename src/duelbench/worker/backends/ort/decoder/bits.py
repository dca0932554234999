"""The tags that say in how many bits a decoder ran, from the profile of its own session."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

#: Beside a quantised graph: the bits of each product in blocks, by the name of its node.
BITS_FILE = "bits.json"

_BITS_BY_TYPE = {"float": 32, "float16": 16, "bfloat16": 16, "int8": 8, "uint8": 8}
_NAME_OF_THE_HEAD = "/lm_head/"
_NAME_OF_THE_EMBEDDING = "/embed_tokens/"
#: A profile names each event after its node, with this ending.
_ENDING_OF_AN_EVENT = "_kernel_time"

_Event = Mapping[str, Any]


def noted_bits(folder: Path) -> dict[str, int]:
    """Return the bits of the products in blocks of the graph in that folder, by their events."""
    file = folder / BITS_FILE
    noted = json.loads(file.read_text()) if file.exists() else {}
    return {name + _ENDING_OF_AN_EVENT: bits for name, bits in noted.items()}


def facts_of(events: Iterable[_Event], in_blocks: Mapping[str, int]) -> dict[str, str]:
    """Return the bits of the layers' weights, the head, the embedding and the KV cache."""
    found: dict[str, set[int]] = {}
    for event in events:
        kernel = event["args"]["op_name"]
        if "MatMul" in kernel or "Gemm" in kernel:
            tag = "head_bits" if _NAME_OF_THE_HEAD in event["name"] else "weight_bits"
            bits = in_blocks[event["name"]] if kernel == "MatMulNBits" else _bits_of(event, 0)
        elif "Attention" in kernel:
            tag, bits = "cache_bits", _bits_of(event, 1)  # its second output holds the keys
        elif kernel == "Gather" and _NAME_OF_THE_EMBEDDING in event["name"]:
            tag, bits = "embedding_bits", _bits_of(event, 0)
        else:
            continue
        found.setdefault(tag, set()).add(bits)
    return {tag: "+".join(map(str, sorted(bits))) for tag, bits in found.items()}


def _bits_of(event: _Event, output: int) -> int:
    (dtype,) = event["args"]["output_type_shape"][output]  # its shape stands under its type
    return _BITS_BY_TYPE[dtype]

"""Outputs cut down to a size that travels to the driver, which compares them."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from duelbench.core.inputs import Array

#: Of a larger output, only a sample of so many values travels.
MOST_VALUES = 65_536
#: Generation's outputs are read by position, so they travel whole.
_NEVER_SAMPLED = frozenset({"tokens", "top_ids", "top_logits"})


def pack(outputs: Mapping[str, Array]) -> dict[str, Any]:
    """Return each output in a form for JSON: its shape, whether it is finite, and its values."""
    return {name: _pack(name, np.asarray(array)) for name, array in outputs.items()}


def _pack(name: str, array: Array) -> dict[str, Any]:
    values = array.reshape(-1)
    is_finite = bool(np.isfinite(values).all())
    if values.size > MOST_VALUES and name not in _NEVER_SAMPLED:
        # Every worker draws the same places. They are scattered, because a stride could fall on
        # the same few channels of every token.
        values = values[np.random.default_rng(0).integers(0, values.size, MOST_VALUES)]
    data = base64.b64encode(values.astype("<f4").tobytes()).decode()
    return {"shape": list(array.shape), "finite": is_finite, "values": data}


def values_of(packed: dict[str, Any]) -> Array:
    """Return the values of one packed output, as a flat array."""
    return np.frombuffer(base64.b64decode(packed["values"]), "<f4").astype(np.float64)

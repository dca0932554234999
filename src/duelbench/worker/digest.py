"""Outputs cut down to a size that travels to the driver, which compares them."""

import base64
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from duelbench.worker.backend import Array, Outputs

MOST_VALUES = 65_536
_VALUES_PER_GRADIENT = 4096
#: Generation's outputs are read by position, so they travel whole.
_WHOLE = frozenset({"tokens", "top_ids", "top_logits"})


def pack(outputs: Outputs) -> dict[str, Any]:
    return {name: _pack(name, np.asarray(array)) for name, array in outputs.items()}


def _pack(name: str, array: Array) -> dict[str, Any]:
    values = array.reshape(-1)
    finite = bool(np.isfinite(values).all())
    if values.size > MOST_VALUES and name not in _WHOLE:
        # Scattered, because a stride could fall on the same few channels of every token.
        values = values[np.random.default_rng(0).integers(0, values.size, MOST_VALUES)]
    data = base64.b64encode(values.astype("<f4").tobytes()).decode()
    return {"shape": list(array.shape), "finite": finite, "values": data}


def values_of(packed: dict[str, Any]) -> Array:
    return np.frombuffer(base64.b64decode(packed["values"]), "<f4").astype(np.float64)


def generation(tokens: Array, logits_by_row: Any, candidates: int = 16) -> Outputs:
    """The tokens, with each step's best candidates, which show where a choice was a near-tie."""
    ids, logits = [], []
    for row in logits_by_row:
        best = np.argsort(-row, axis=-1, kind="stable")[:, :candidates]
        ids.append(best)
        logits.append(np.take_along_axis(row, best, axis=-1))
    return {"tokens": tokens, "top_ids": np.stack(ids), "top_logits": np.stack(logits)}


def gradients(named: Iterable[tuple[str, Array]]) -> Array:
    """Scattered values of every gradient, added into one vector at places that its name decides.

    So frameworks agree in whichever order they list their weights, and whether they give an
    unused weight zeros or nothing. Names and layouts are those of ``seeded.weight``.
    """
    sketch = np.zeros(MOST_VALUES)
    for name, gradient in named:
        generator = np.random.default_rng(zlib.crc32(name.encode()))
        picks = generator.integers(0, gradient.size, min(gradient.size, _VALUES_PER_GRADIENT))
        np.add.at(sketch, generator.integers(0, MOST_VALUES, picks.size), gradient.flat[picks])
    return sketch

"""Summaries of generated tokens and of gradients, in the form that the output check takes."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from duelbench.protocol.packing import MOST_VALUES
from duelbench.worker.backend import Array, Outputs

_VALUES_PER_GRADIENT = 4096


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

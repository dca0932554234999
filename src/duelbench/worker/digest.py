"""Summaries of generated tokens and of gradients, in the form that the output check takes."""

import zlib
from collections.abc import Iterable

import numpy as np

from duelbench.protocol.packing import MOST_VALUES
from duelbench.worker.backend import Array, Outputs

_VALUES_PER_GRADIENT = 4096


def generation(tokens: Array, logits_by_row: Iterable[Array], candidates: int = 16) -> Outputs:
    """Return the tokens, with each step's best candidates. They show where a choice was close."""
    top_ids = []
    top_logits = []
    for logits in logits_by_row:
        best = np.stack([_best_of(step, candidates) for step in logits])
        top_ids.append(best)
        top_logits.append(np.take_along_axis(logits, best, axis=-1))
    return {"tokens": tokens, "top_ids": np.stack(top_ids), "top_logits": np.stack(top_logits)}


def _best_of(logits: Array, count: int) -> Array:
    """Return the tokens with the highest logits in order, without sorting a whole vocabulary."""
    lowest = np.partition(logits, -min(count, len(logits)))[-min(count, len(logits))]
    near_the_top = np.flatnonzero(~(logits < lowest))  # which keeps NaN, for the check to find
    return near_the_top[np.argsort(-logits[near_the_top], kind="stable")][:count]


def gradients(named: Iterable[tuple[str, Array]]) -> Array:
    """Add scattered values of every gradient into one vector, at places that its name decides.

    So frameworks agree in whichever order they list their weights, and whether they give an
    unused weight zeros or nothing. Names and layouts are those of ``seeded.weight``.
    """
    sketch = np.zeros(MOST_VALUES)
    for name, gradient in named:
        generator = np.random.default_rng(zlib.crc32(name.encode()))
        picks = generator.integers(0, gradient.size, min(gradient.size, _VALUES_PER_GRADIENT))
        places = generator.integers(0, MOST_VALUES, picks.size)
        np.add.at(sketch, places, gradient.flat[picks])
    return sketch

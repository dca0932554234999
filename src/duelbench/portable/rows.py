"""One row's part of a batch and of the model's outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
#: Arrays by name. Each has one line, or for a text that is read in windows, one for each window.
Row = dict[str, Array]

#: Begins the names of a batch's arrays that serve to read an answer. No model is given them.
ASIDE = "aside."
#: Whether a line is the first window of its row.
IS_FIRST = ASIDE + "is_first"
#: The tokens that an answer is read from.
SCORED = ASIDE + "scored"
#: How many of a clip's frames are its own, and not of its padding.
FRAMES = ASIDE + "frames"


class Decoding(NamedTuple):
    """What it takes to turn outputs into an answer."""

    labels: Sequence[str] = ()
    activation: str = "none"  # of a single score: none, sigmoid or tanh
    aggregation: str = "simple"  # of a tagger's tokens
    spell: Callable[[list[int]], str] | None = None  # token ids as text, given a tokeniser


def rows_in(batch: Mapping[str, Array], outputs: Mapping[str, Array]) -> list[Row]:
    """Split a batch and the model's outputs for it into their rows."""
    lines = len(next(iter(outputs.values())))
    firsts = np.flatnonzero(batch.get(IS_FIRST, np.ones(lines))).tolist()
    arrays = {**batch, **outputs}
    return [
        {name: array[first:after] for name, array in arrays.items()}
        for first, after in zip(firsts, [*firsts[1:], lines], strict=True)
    ]


def softmax(logits: Array) -> Array:
    powers = np.exp(logits.astype(float) - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(float))))

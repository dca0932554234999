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
#: Marks each line that is the first window of its row.
IS_FIRST = ASIDE + "is_first"
#: Marks the tokens that an answer is read from.
SCORED = ASIDE + "scored"
#: For each clip, how many frames of the output are its own, and not its padding's.
FRAMES = ASIDE + "frames"


class Decoding(NamedTuple):
    """What it takes to turn outputs into an answer."""

    #: The name of each class, or for speech, the piece of text of each token id.
    labels: Sequence[str] = ()
    #: What turns a single logit into a score: none, sigmoid or tanh.
    activation: str = "none"
    #: How a tagger's tokens are grouped into entities.
    aggregation: str = "simple"
    #: Turns token ids into text. None where there is no tokeniser.
    spell: Callable[[list[int]], str] | None = None


def rows_in(batch: Mapping[str, Array], outputs: Mapping[str, Array]) -> list[Row]:
    """Split a batch and the model's outputs for it into their rows."""
    line_count = len(next(iter(outputs.values())))
    is_first = batch.get(IS_FIRST, np.ones(line_count))  # without windows, each line is a row
    starts = np.flatnonzero(is_first).tolist()
    ends = [*starts[1:], line_count]
    arrays = {**batch, **outputs}
    return [
        {name: array[start:end] for name, array in arrays.items()}
        for start, end in zip(starts, ends, strict=True)
    ]


def softmax(logits: Array) -> Array:
    """Turn logits into probabilities that sum to 1 along the last axis."""
    powers = np.exp(logits.astype(float) - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def sigmoid(logits: Array) -> Array:
    """Turn each logit into a probability of its own, in a form that cannot overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(float))))

"""Labels and weights that depend on the seed alone, so every framework makes the same ones."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from duelbench.core.inputs import Array

#: The width of a uniform draw that has transformers' usual standard deviation, 0.02.
_SPAN = 0.02 * math.sqrt(12)


def labels(ids: Array, kind: str) -> Array:
    """Return the tokens to train a model of this kind on.

    An encoder learns each position's own token. A decoder learns the next, wrapping at the end.
    """
    return ids if kind == "encoder" else np.roll(ids, -1, axis=1)


def weight(name: str, shape: Sequence[int], seed: int) -> Array:
    """Return the tensor that PyTorch calls ``name``, in PyTorch's layout.

    The name is without the base model's prefix.
    """
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    values = generator.random(tuple(shape), dtype=np.float32)  # four times quicker than normal
    values -= 0.5
    values *= _SPAN
    if len(shape) == 1 and name.endswith("weight"):  # the gain of a normalisation
        values += 1
    return values

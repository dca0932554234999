"""Token ids and weights that depend on the seed alone, so every framework makes the same ones."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from duelbench.worker.backend import Architecture, Array
from duelbench.worker.job import Shape

TIMED, CHECKED = 0, 1
_SPECIAL_IDS = 5  # the low ids are padding, start and end marks in most vocabularies
_SPAN = 0.02 * math.sqrt(12)  # of a uniform draw with transformers' usual deviation, 0.02


def token_ids(architecture: Architecture, shape: Shape, seed: int, stream: int) -> Array:
    """Ids without padding: RoBERTa and XLM derive positions and masks from the pad id."""
    low = _SPECIAL_IDS if architecture.vocab_size > 4 * _SPECIAL_IDS else 0
    generator = np.random.default_rng([seed, stream])
    ids = generator.integers(low, architecture.vocab_size, (shape.batch, shape.seq_len))
    if architecture.pad_id is not None:
        ids[ids == architecture.pad_id] = low + (architecture.pad_id == low)
    return ids


def labels(ids: Array, kind: str) -> Array:
    """An encoder learns each position's own token; a decoder the next one, wrapping at the end."""
    return ids if kind == "encoder" else np.roll(ids, -1, axis=1)


def weight(name: str, shape: Sequence[int], seed: int) -> Array:
    """The tensor that PyTorch calls ``name`` (less the base model's prefix), in its layout."""
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    values = generator.random(tuple(shape), dtype=np.float32)  # four times quicker than normal
    values -= 0.5
    values *= _SPAN
    if len(shape) == 1 and name.endswith("weight"):  # the gain of a normalisation
        values += 1
    return values

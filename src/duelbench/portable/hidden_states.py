"""A model without its head, which has no answer but can still agree with another."""

import numpy as np

from duelbench.portable.rows import Decoding, Row

#: An image or a clip has too many values to compare them all.
_SAMPLED_VALUES = 2048


def decide(row: Row, decoding: Decoding) -> list[float]:
    """Return a sample of the last hidden states, from the same places in every setup."""
    values = row["last_hidden_state"].reshape(-1)
    places = np.random.default_rng(0).integers(0, values.size, _SAMPLED_VALUES)
    return list(values[places].tolist())

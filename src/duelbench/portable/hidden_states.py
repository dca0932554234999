"""A model without its head, which has no answer but can still agree with another."""

import numpy as np

from duelbench.portable.rows import Decoding, Row

_STATES = 2048  # of the many that an image or a clip has


def decide(row: Row, decoding: Decoding) -> list[float]:
    values = row["last_hidden_state"].reshape(-1)
    return list(values[np.random.default_rng(0).integers(0, values.size, _STATES)].tolist())

"""For each row, every label whose score is above one half."""

from typing import Any

import numpy as np

from duelbench.portable.rows import Decoding, Row, sigmoid


def decide(row: Row, decoding: Decoding) -> list[int]:
    """Return the numbers of the chosen classes. A logit above 0 is a score above one half."""
    return list(np.flatnonzero(row["logits"][0] > 0).tolist())


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    """Return the chosen labels with their scores, in the order of the model's classes."""
    chosen = decide(row, decoding)
    return {
        "labels": [decoding.labels[number] for number in chosen],
        "scores": sigmoid(row["logits"][0])[chosen].tolist(),
    }

"""One number for each row, such as a reranker's."""

from typing import Any

import numpy as np

from duelbench.portable.rows import Decoding, Row, sigmoid


def decide(row: Row, decoding: Decoding) -> float:
    """Return the logit, which orders rows as their scores do."""
    return float(row["logits"][0, 0])


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    """Return the logit, and the score that the model's activation makes of it."""
    logit = np.array(decide(row, decoding))
    score_by_activation = {"none": logit, "sigmoid": sigmoid(logit), "tanh": np.tanh(logit)}
    score = float(score_by_activation[decoding.activation])
    return {"label": decoding.labels[0], "score": score, "logit": float(logit)}

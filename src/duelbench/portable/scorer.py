"""One number for each row, such as a reranker's."""

from typing import Any

import numpy as np

from duelbench.portable.rows import Decoding, Row, sigmoid


def decide(row: Row, decoding: Decoding) -> float:
    return float(row["logits"][0, 0])


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    logit = np.array(decide(row, decoding))
    scores = {"none": logit, "sigmoid": sigmoid(logit), "tanh": np.tanh(logit)}
    score = float(scores[decoding.activation])
    return {"label": decoding.labels[0], "score": score, "logit": float(logit)}

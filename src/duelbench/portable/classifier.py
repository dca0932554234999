"""One label for each row."""

from typing import Any

from duelbench.portable.rows import Decoding, Row, softmax


def decide(row: Row, decoding: Decoding) -> int:
    """Return the number of the likeliest class."""
    return int(row["logits"][0].argmax())


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    """Return the likeliest label, with its probability."""
    best = decide(row, decoding)
    probabilities = softmax(row["logits"][0])
    return {"label": decoding.labels[best], "score": float(probabilities[best])}

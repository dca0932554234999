"""One label for each row."""

from typing import Any

from duelbench.portable.rows import Decoding, Row, softmax


def decide(row: Row, decoding: Decoding) -> int:
    return int(row["logits"][0].argmax())


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    best = decide(row, decoding)
    return {"label": decoding.labels[best], "score": float(softmax(row["logits"][0])[best])}

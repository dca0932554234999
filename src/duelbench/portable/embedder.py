"""One vector for each row. Pooling and the layers after it are part of the model."""

from typing import Any

from duelbench.portable.rows import Decoding, Row


def decide(row: Row, decoding: Decoding) -> list[float]:
    """Return the row's vector."""
    return list(row["embedding"][0].tolist())


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    return {"embedding": decide(row, decoding)}

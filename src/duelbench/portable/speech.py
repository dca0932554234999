"""A transcript, by the greedy path through a CTC model's frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from duelbench.portable.rows import FRAMES, Decoding, Row


def words_of(ids: Sequence[int], pieces: Sequence[str]) -> list[str]:
    """Spell ids as words. The piece of a blank is empty, and that between two words a space."""
    return "".join(pieces[one] for one in ids if one < len(pieces)).split()


def decide(row: Row, decoding: Decoding) -> list[int]:
    """Return the best id of each frame, with repeats joined."""
    frames = row[FRAMES][0] if FRAMES in row else None
    ids = row["logits"][0, :frames].argmax(axis=-1)
    return list(ids[np.diff(ids, prepend=-1) != 0].tolist())


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    return {"text": " ".join(words_of(decide(row, decoding), decoding.labels))}

"""A transcript, by the greedy path through a CTC model's frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from duelbench.portable.rows import FRAMES, Decoding, Row


def words_of(ids: Sequence[int], pieces: Sequence[str]) -> list[str]:
    """Spell ids as words. The piece of a blank is empty, and that between two words a space."""
    text = "".join(pieces[token_id] for token_id in ids if token_id < len(pieces))
    return text.split()


def decide(row: Row, decoding: Decoding) -> list[int]:
    """Return the best id of each frame, with repeats joined."""
    logits = row["logits"][0]
    if FRAMES in row:  # the later frames are those of padding
        logits = logits[: row[FRAMES][0]]
    ids = logits.argmax(axis=-1)
    is_new = np.diff(ids, prepend=-1) != 0
    return list(ids[is_new].tolist())


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    """Return the transcript, with one space between its words."""
    return {"text": " ".join(words_of(decide(row, decoding), decoding.labels))}

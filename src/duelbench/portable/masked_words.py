"""The likeliest word for each mask in a text."""

from collections.abc import Sequence
from typing import Any

from duelbench.portable.rows import SCORED, Decoding, Row
from duelbench.portable.texts import Tokenised, tokenise_plainly


def tokenise(tokenizer: Any, texts: Sequence[str], limit: int | None) -> Tokenised:
    """Tokenise a text, and mark its masks as the tokens to answer for."""
    tokenised = tokenise_plainly(tokenizer, texts, limit)
    (window,) = tokenised.windows
    window[SCORED] = window["input_ids"] == tokenizer.mask_token_id
    return tokenised


def decide(row: Row, decoding: Decoding) -> list[int]:
    """Return the id of the likeliest token for each mask."""
    logits_at_masks = row["logits"][row[SCORED]]
    return list(logits_at_masks.argmax(axis=-1).tolist())


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    """Return the likeliest token for each mask: its id and, given a tokeniser, its word."""
    token_ids = decide(row, decoding)
    if not decoding.spell:
        return {"token_ids": token_ids}
    words = [decoding.spell([token_id]).strip() for token_id in token_ids]
    return {"words": words, "token_ids": token_ids}

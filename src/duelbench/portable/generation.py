"""A generator's prompts, and where its texts end."""

import bisect
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from duelbench.portable.texts import Tokenised, tokenise_plainly, without_unread_ends


def ids_of_message(tokenizer: Any, text: str) -> list[int]:
    """Return the tokens of a chat in which a user has said this, and the model is to answer."""
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}],
        add_generation_prompt=True,
        return_dict=True,
        tokenizer_kwargs={"verbose": False},
    )
    return list(chat["input_ids"])


def fitting_message(tokenizer: Any, text: str, limit: int | None) -> str:
    """Return as much of the text as leaves room for the chat template, which is never cut."""
    (text,) = without_unread_ends(tokenizer, [text], limit)
    if limit is None or len(ids_of_message(tokenizer, text)) <= limit:
        return text
    too_many_characters = bisect.bisect_right(
        range(len(text)), limit, key=lambda end: len(ids_of_message(tokenizer, text[:end]))
    )
    if too_many_characters <= 1:
        raise ValueError(f"the chat template leaves no room for a message within {limit} tokens")
    return text[: too_many_characters - 1]


def tokenise_prompt(
    tokenizer: Any, texts: Sequence[str], limit: int | None, is_chat: bool
) -> Tokenised:
    """Tokenise what a generator goes on from: the text as it stands, or as a user's message."""
    if not is_chat:
        row = tokenise_plainly(tokenizer, texts, limit, return_token_type_ids=False)
        if not row.length:
            raise ValueError("it has no tokens to go on from")
        return row
    (text,) = without_unread_ends(tokenizer, texts, limit)
    ids = ids_of_message(tokenizer, text)
    whole_length = len(ids)
    is_cut = limit is not None and whole_length > limit
    if is_cut:
        ids = ids_of_message(tokenizer, fitting_message(tokenizer, text, limit))
    window = {"input_ids": np.array(ids, np.int64), "attention_mask": np.ones(len(ids), np.int64)}
    return Tokenised([window], whole_length, is_cut)


def up_to_the_end(tokens: Sequence[int], end_tokens: Collection[int]) -> list[int]:
    """Return the tokens as far as the first end token, which is kept."""
    for place, token in enumerate(tokens):
        if token in end_tokens:
            return list(tokens[: place + 1])
    return list(tokens)


def written(tokens: Sequence[int], end_tokens: Collection[int]) -> dict[str, Any]:
    """Return the fields of an answer that need no tokeniser, given a row's new tokens."""
    token_ids = up_to_the_end(tokens, end_tokens)
    return {"token_ids": token_ids, "has_ended": token_ids[-1] in end_tokens}

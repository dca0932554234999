"""From texts to a padded batch."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from duelbench.portable.rows import IS_FIRST, Array

#: What one pass through the model reads: arrays with a value for each token, and single values.
Window = dict[str, Array]
VERY_LONG = 20_000  # characters
#: To cut a pair, a fast tokeniser joins every piece of one text with every piece of the other.
#: That takes about a gigabyte where their lengths multiply to this many times the limit.
LARGEST_PAIR = 20 * 10**6
WORD_END = re.compile(r"\S(?=[ \t\r\n])")


class Tokenised(NamedTuple):
    """One row. It has several windows only if its head reads a long text in parts."""

    windows: list[Window]
    whole_length: int  # in tokens, before any cut; of a very long row, only some past the limit
    is_cut: bool

    @property
    def length(self) -> int:
        return max(len(window["input_ids"]) for window in self.windows)


class Padding(NamedTuple):
    token_id: int = 0
    is_left: bool = False
    least_length: int = 0  # 0 pads only as far as the longest row of the batch


def with_prompt(texts: Sequence[str], prompt: str, lowers: bool) -> list[str]:
    """Put the prompt before a text, or before the first text of a pair."""
    prompted = [prompt + texts[0], *texts[1:]]
    return [text.lower() for text in prompted] if lowers else prompted


def without_unread_ends(tokenizer: Any, texts: Sequence[str], limit: int | None) -> list[str]:
    """Drop the ends of very long texts, which a cut at ``limit`` tokens would drop anyway.

    A tokeniser works through all of a text before it cuts. It makes the same first tokens of a
    part that ends between two words, far past the limit. Of a pair only the longer text is
    shortened, and it stays the longer, since that decides how the two share the limit.
    """
    if limit is None or tokenizer.truncation_side != "right" or max(map(len, texts)) < VERY_LONG:
        return list(texts)

    def count(text: str) -> int:
        return len(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    kept = list(texts)
    longer = kept.index(max(kept, key=len))
    needed = limit + max([limit, *(count(t) for place, t in enumerate(kept) if place != longer)])
    text, characters = kept[longer], 8 * needed
    while (word_end := WORD_END.search(text, characters)) and word_end.end() < len(text) / 2:
        if count(text[: word_end.end()]) >= needed:
            kept[longer] = text[: word_end.end()]
            break
        characters = 2 * word_end.end()
    return kept


def tokenise_plainly(
    tokenizer: Any, texts: Sequence[str], limit: int | None, **options: Any
) -> Tokenised:
    """Tokenise a text or a pair as one window of at most ``limit`` tokens."""
    options |= {"return_attention_mask": True, "verbose": False}
    if limit and len(texts) == 2 and len(texts[0]) * len(texts[1]) > LARGEST_PAIR * limit:
        raise ValueError("both texts of a pair are so long that a cut takes gigabytes; shorten one")
    texts = without_unread_ends(tokenizer, texts, limit)
    encoded = tokenizer(*texts, **options)
    whole_length = len(encoded["input_ids"])
    is_cut = limit is not None and whole_length > limit
    if is_cut:
        encoded = tokenizer(*texts, truncation=True, max_length=limit, **options)
    window = {name: np.array(values, np.int64) for name, values in encoded.items()}
    return Tokenised([window], whole_length, is_cut)


def batch_of_texts(rows: Sequence[Tokenised], padding: Padding) -> dict[str, Array]:
    """Pad the rows' windows to one length, and stack them."""
    windows = [window for row in rows for window in row.windows]
    length = max(padding.least_length, *(row.length for row in rows))
    batch = {}
    for name, example in windows[0].items():
        if example.ndim == 0:
            batch[name] = np.stack([window[name] for window in windows])
            continue
        filler = padding.token_id if name == "input_ids" else 0
        batch[name] = np.full((len(windows), length), filler, example.dtype)
        for line, window in zip(batch[name], windows, strict=True):
            start = length - len(window[name]) if padding.is_left else 0
            line[start : start + len(window[name])] = window[name]
    batch[IS_FIRST] = np.array([place == 0 for row in rows for place in range(len(row.windows))])
    return batch

"""From texts to a padded batch."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from duelbench.portable.rows import IS_FIRST, Array

#: What one pass through the model reads: arrays with a value for each token, and single values.
Window = dict[str, Array]

#: From so many characters on, a text is shortened before it is tokenised.
VERY_LONG_CHARACTERS = 20_000
#: A generous guess, by which the search for a place to shorten a text begins.
CHARACTERS_PER_TOKEN = 8
#: To cut a pair, a fast tokeniser joins every piece of one text with every piece of the other.
#: That takes about a gigabyte where their lengths multiply to this many times the limit.
LARGEST_PAIR = 20 * 10**6
WORD_END = re.compile(r"\S(?=[ \t\r\n])")


class Tokenised(NamedTuple):
    """One row. It has several windows only if its head reads a long text in parts."""

    windows: list[Window]
    #: Its tokens before any cut. Of a very long row, only some past the limit are counted.
    whole_length: int
    is_cut: bool

    @property
    def length(self) -> int:
        """The number of tokens in its longest window."""
        return max(len(window["input_ids"]) for window in self.windows)


class Padding(NamedTuple):
    """How the rows of a batch are brought to one length."""

    token_id: int = 0
    is_left: bool = False
    least_length: int = 0  # 0 pads only as far as the longest row of the batch


def with_prompt(texts: Sequence[str], prompt: str, lowers: bool) -> list[str]:
    """Put the prompt before a text, or before the first of a pair. Lower the case if asked."""
    prompted = [prompt + texts[0], *texts[1:]]
    return [text.lower() for text in prompted] if lowers else prompted


def count_tokens(tokenizer: Any, text: str) -> int:
    return len(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def beginning_of(tokenizer: Any, text: str, least_tokens: int) -> str:
    """Return a beginning of the text that ends between two words and has at least so many tokens.

    Return the whole text if that would save less than half of it.
    """
    characters = CHARACTERS_PER_TOKEN * least_tokens
    while True:
        word_end = WORD_END.search(text, characters)
        if not word_end or word_end.end() >= len(text) / 2:
            return text
        beginning = text[: word_end.end()]
        if count_tokens(tokenizer, beginning) >= least_tokens:
            return beginning
        characters = 2 * len(beginning)


def without_unread_ends(tokenizer: Any, texts: Sequence[str], limit: int | None) -> list[str]:
    """Drop the ends of very long texts, which a cut at ``limit`` tokens would drop anyway.

    A tokeniser works through all of a text before it cuts. It makes the same first tokens of a
    part that ends between two words, far past the limit. Of a pair only the longer text is
    shortened, and it stays the longer, since that decides how the two share the limit.
    """
    kept = list(texts)
    longest = max(kept, key=len)
    if limit is None or tokenizer.truncation_side != "right" or len(longest) < VERY_LONG_CHARACTERS:
        return kept
    place = kept.index(longest)
    other_texts = kept[:place] + kept[place + 1 :]
    other_tokens = sum(count_tokens(tokenizer, text) for text in other_texts)
    kept[place] = beginning_of(tokenizer, longest, least_tokens=limit + max(limit, other_tokens))
    return kept


def tokenise_plainly(
    tokenizer: Any, texts: Sequence[str], limit: int | None, **options: Any
) -> Tokenised:
    """Tokenise a text or a pair as one window of at most ``limit`` tokens."""
    if limit and len(texts) == 2 and len(texts[0]) * len(texts[1]) > LARGEST_PAIR * limit:
        raise ValueError("both texts of a pair are so long that a cut takes gigabytes; shorten one")
    options |= {"return_attention_mask": True, "verbose": False}
    texts = without_unread_ends(tokenizer, texts, limit)
    encoded = tokenizer(*texts, **options)
    whole_length = len(encoded["input_ids"])
    is_cut = limit is not None and whole_length > limit
    if is_cut:
        encoded = tokenizer(*texts, truncation=True, max_length=limit, **options)
    window = {name: np.array(values, np.int64) for name, values in encoded.items()}
    return Tokenised([window], whole_length, is_cut)


def padded_lines(lines: Sequence[Array], length: int, filler: int, is_left: bool) -> Array:
    """Stack arrays, each filled up to this length on its left or on its right."""
    stack = np.full((len(lines), length), filler, lines[0].dtype)
    for number, line in enumerate(lines):
        start = length - len(line) if is_left else 0
        stack[number, start : start + len(line)] = line
    return stack


def batch_of_texts(rows: Sequence[Tokenised], padding: Padding) -> dict[str, Array]:
    """Pad the rows' windows to one length, and stack them."""
    windows = [window for row in rows for window in row.windows]
    length = max(padding.least_length, *(row.length for row in rows))
    batch = {}
    for name in windows[0]:
        lines = [window[name] for window in windows]
        if lines[0].ndim == 0:  # a single value for each window needs no padding
            batch[name] = np.stack(lines)
        else:
            filler = padding.token_id if name == "input_ids" else 0
            batch[name] = padded_lines(lines, length, filler, padding.is_left)
    batch[IS_FIRST] = np.array([number == 0 for row in rows for number in range(len(row.windows))])
    return batch

"""Where tokens stand in their text, for the heads that answer with a part of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duelbench.portable.rows import ASIDE, Array, Row

#: For each token, the character at which it starts.
STARTS = ASIDE + "starts"
#: For each token, the character after its end.
ENDS = ASIDE + "ends"
#: For each window, the part of the text that it covers.
EXCERPT = ASIDE + "excerpt"
#: For each window, the character at which its excerpt starts.
EXCERPT_START = ASIDE + "excerpt_start"


class Quote(NamedTuple):
    """A part of a text, with its place there in characters."""

    text: str
    start: int
    end: int


def spans_in(text: str, offsets: Sequence[Sequence[int]], scored: Array) -> dict[str, Array]:
    """Return the arrays that ``quote`` needs for one window, given each token's start and end."""
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    excerpt_start = starts[scored].min(initial=len(text))
    excerpt_end = ends[scored].max(initial=0)
    return {
        STARTS: starts,
        ENDS: ends,
        EXCERPT: np.array(text[excerpt_start:excerpt_end]),
        EXCERPT_START: np.array(excerpt_start),
    }


def quote(row: Row, window: int, first_token: int, last_token: int) -> Quote:
    """Return the text from one token of a window to another."""
    start = int(row[STARTS][window, first_token])
    end = int(row[ENDS][window, last_token])
    excerpt = str(row[EXCERPT][window])
    excerpt_start = int(row[EXCERPT_START][window])
    return Quote(excerpt[start - excerpt_start : end - excerpt_start], start, end)

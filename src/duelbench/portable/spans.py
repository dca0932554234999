"""Where tokens stand in their text, for the heads that answer with a part of it."""

from collections.abc import Sequence

import numpy as np

from duelbench.portable.rows import ASIDE, Array, Row

#: For each token, the character at which it starts, and the one after its end.
STARTS, ENDS = ASIDE + "starts", ASIDE + "ends"
#: For each window, the part of the text that it covers, and where that starts.
EXCERPT, EXCERPT_START = ASIDE + "excerpt", ASIDE + "excerpt_start"


def spans_in(text: str, offsets: Sequence[Sequence[int]], scored: Array) -> dict[str, Array]:
    """Return the arrays that ``quote`` needs, for one window."""
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    first, last = starts[scored].min(initial=len(text)), ends[scored].max(initial=0)
    excerpt = np.array(text[first:last])
    return {STARTS: starts, ENDS: ends, EXCERPT: excerpt, EXCERPT_START: np.array(first)}


def quote(row: Row, window: int, first_token: int, last_token: int) -> tuple[str, int, int]:
    """Return the text from one token to another, with its start and end in characters."""
    start, end = int(row[STARTS][window, first_token]), int(row[ENDS][window, last_token])
    skipped = int(row[EXCERPT_START][window])
    return str(row[EXCERPT][window])[start - skipped : end - skipped], start, end

"""The part of a context that answers a question, found as transformers' pipeline finds it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from duelbench.portable.rows import ASIDE, SCORED, Array, Decoding, Row, softmax
from duelbench.portable.spans import quote, spans_in
from duelbench.portable.texts import Tokenised, Window

LONGEST_ANSWER = 15  # tokens
MOST_OVERLAP = 128  # tokens that a window repeats of the one before
SPANS_PER_WINDOW = 12
#: The token that stands for "no answer here". It takes a share of a window's probability.
IS_OPENING = ASIDE + "is_opening"


def tokenise(tokenizer: Any, texts: Sequence[str], limit: int | None) -> Tokenised:
    """Read a long context in overlapping windows of ``limit`` tokens, each with the question."""
    options: dict[str, Any] = {"return_offsets_mapping": True, "return_attention_mask": True}
    encoded = tokenizer(texts[:1], texts[1:], verbose=False, **options)
    whole_length = len(encoded["input_ids"][0])
    if limit is not None and whole_length > limit:
        overlap = min(limit // 2, MOST_OVERLAP)
        beside_context = whole_length - encoded.sequence_ids(0).count(1)
        if limit - beside_context <= overlap:
            raise ValueError(f"its question leaves its context no room in {limit} tokens")
        options |= {"truncation": "only_second", "return_overflowing_tokens": True}
        encoded = tokenizer(texts[:1], texts[1:], max_length=limit, stride=overlap, **options)
    count = len(encoded["input_ids"])
    windows = [window_of(tokenizer, encoded, number, texts[1]) for number in range(count)]
    return Tokenised(windows, whole_length, is_cut=False)


def window_of(tokenizer: Any, encoded: Any, number: int, context: str) -> Window:
    """An answer is made of whole words, so each token gets the span of its word."""
    arguments = [name for name in encoded if not name.endswith("_mapping")]
    window = {name: np.array(encoded[name][number], np.int64) for name in arguments}
    in_context = np.array([part == 1 for part in encoded.sequence_ids(number)])
    words, offsets = encoded.word_ids(number), encoded["offset_mapping"][number]
    spans: dict[int, tuple[int, int]] = {}
    for token in np.flatnonzero(in_context):
        start, end = offsets[token]
        spans[words[token]] = spans.get(words[token], (start, end))[0], end
    widened = [spans.get(word, (0, 0)) for word in words]
    window |= {SCORED: in_context, IS_OPENING: window["input_ids"] == tokenizer.cls_token_id}
    return window | spans_in(context, widened, in_context)


def likeliest_spans(row: Row, window: int) -> Iterator[tuple[int, int, float]]:
    """Yield the first token, the last token and the probability of a window's best spans."""
    tokens = np.flatnonzero(row[SCORED][window])

    def chances(logits: Array) -> Array:
        counts = row[SCORED][window] | row[IS_OPENING][window]
        return np.asarray(softmax(np.where(counts, logits[window], -1e4))[tokens])

    both = np.outer(chances(row["start_logits"]), chances(row["end_logits"]))
    firsts, lasts = np.nonzero(np.triu(np.tri(len(tokens), k=LONGEST_ANSWER - 1)))
    for span in np.argsort(-both[firsts, lasts], kind="stable")[:SPANS_PER_WINDOW]:
        first, last = firsts[span], lasts[span]
        yield int(tokens[first]), int(tokens[last]), float(both[first, last])


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    """Spans with the same text pool their probability, in any window and letter case."""
    by_text: dict[str, dict[str, Any]] = {}
    for window in range(len(row[SCORED])):
        for first, last, chance in likeliest_spans(row, window):
            text, start, end = quote(row, window, first, last)
            span = {"text": text, "score": 0.0, "start": start, "end": end, "tokens": [first, last]}
            by_text.setdefault(text.lower(), span)["score"] += chance
    nothing = {"text": "", "score": 0.0, "start": 0, "end": 0, "tokens": []}
    return max(by_text.values(), key=lambda span: span["score"], default=nothing)


def decide(row: Row, decoding: Decoding) -> list[int]:
    best = answer(row, decoding)
    return [best["start"], best["end"]]

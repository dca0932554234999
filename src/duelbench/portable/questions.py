"""The part of a context that answers a question, found as transformers' pipeline finds it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from duelbench.portable.rows import ASIDE, SCORED, Array, Decoding, Row, softmax
from duelbench.portable.spans import quote, spans_in
from duelbench.portable.texts import Tokenised, Window

# The pipeline has the same four values.
LONGEST_ANSWER_TOKENS = 15
MOST_OVERLAP_TOKENS = 128  # that a window repeats of the one before
SPANS_PER_WINDOW = 12
RULED_OUT_LOGIT = -1e4  # for a token at which no answer can begin or end

#: The tokeniser's number for the second text of a pair.
CONTEXT = 1
#: Marks the opening token, which stands for "no answer here" and takes a share of the probability.
IS_OPENING = ASIDE + "is_opening"


class Span(NamedTuple):
    """A possible answer within one window."""

    first_token: int
    last_token: int
    probability: float


def tokenise(tokenizer: Any, texts: Sequence[str], limit: int | None) -> Tokenised:
    """Read a long context in overlapping windows of ``limit`` tokens, each with the question."""
    question, context = texts
    options: dict[str, Any] = {"return_offsets_mapping": True, "return_attention_mask": True}
    encoded = tokenizer([question], [context], verbose=False, **options)
    whole_length = len(encoded["input_ids"][0])
    if limit is not None and whole_length > limit:
        overlap = min(limit // 2, MOST_OVERLAP_TOKENS)
        tokens_beside_context = whole_length - encoded.sequence_ids(0).count(CONTEXT)
        if limit - tokens_beside_context <= overlap:
            raise ValueError(f"its question leaves its context no room in {limit} tokens")
        options |= {"truncation": "only_second", "return_overflowing_tokens": True}
        encoded = tokenizer([question], [context], max_length=limit, stride=overlap, **options)
    window_count = len(encoded["input_ids"])
    windows = [window_of(tokenizer, encoded, number, context) for number in range(window_count)]
    return Tokenised(windows, whole_length, is_cut=False)


def window_of(tokenizer: Any, encoded: Any, number: int, context: str) -> Window:
    """Return one of the windows that the tokeniser made, with the arrays to read an answer by."""
    arguments = [name for name in encoded if not name.endswith("_mapping")]
    window = {name: np.array(encoded[name][number], np.int64) for name in arguments}
    in_context = np.array([text == CONTEXT for text in encoded.sequence_ids(number)])
    window[SCORED] = in_context
    window[IS_OPENING] = window["input_ids"] == tokenizer.cls_token_id
    offsets = offsets_of_words(encoded, number, in_context)
    return window | spans_in(context, offsets, in_context)


def offsets_of_words(encoded: Any, number: int, in_context: Array) -> list[tuple[int, int]]:
    """Return for each token where its word starts and ends, since an answer is whole words."""
    word_ids = encoded.word_ids(number)
    token_offsets = encoded["offset_mapping"][number]
    word_offsets: dict[int, tuple[int, int]] = {}
    for token in np.flatnonzero(in_context):
        word = word_ids[token]
        start, end = token_offsets[token]
        if word in word_offsets:  # a later token of a word moves only its end
            start = word_offsets[word][0]
        word_offsets[word] = (start, end)
    return [word_offsets.get(word, (0, 0)) for word in word_ids]


def likeliest_spans(row: Row, window: int) -> list[Span]:
    """Return a window's best spans, the likeliest first."""
    context_tokens = np.flatnonzero(row[SCORED][window])
    is_possible = row[SCORED][window] | row[IS_OPENING][window]

    def probabilities(logits: Array) -> Array:
        possible_logits = np.where(is_possible, logits[window], RULED_OUT_LOGIT)
        return np.asarray(softmax(possible_logits)[context_tokens])

    # This has a line for each first token, and a column for each last one.
    table = np.outer(probabilities(row["start_logits"]), probabilities(row["end_logits"]))
    # A span ends no earlier than it starts, and is no longer than the longest answer.
    is_span = np.triu(np.tri(len(context_tokens), k=LONGEST_ANSWER_TOKENS - 1))
    firsts, lasts = np.nonzero(is_span)
    best = np.argsort(-table[firsts, lasts], kind="stable")[:SPANS_PER_WINDOW]
    return [
        Span(int(context_tokens[first]), int(context_tokens[last]), float(table[first, last]))
        for first, last in zip(firsts[best], lasts[best], strict=True)
    ]


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    """Return the likeliest part of the context, with its probability and its place.

    Spans with the same text pool their probability, in any window and letter case.
    """
    answers_by_text: dict[str, dict[str, Any]] = {}
    for window in range(len(row[SCORED])):
        for span in likeliest_spans(row, window):
            quoted = quote(row, window, span.first_token, span.last_token)
            key = quoted.text.lower()
            if key not in answers_by_text:
                answers_by_text[key] = {
                    "text": quoted.text,
                    "score": 0.0,
                    "start": quoted.start,
                    "end": quoted.end,
                    "tokens": [span.first_token, span.last_token],
                }
            answers_by_text[key]["score"] += span.probability
    if not answers_by_text:  # the context is empty
        return {"text": "", "score": 0.0, "start": 0, "end": 0, "tokens": []}
    return max(answers_by_text.values(), key=lambda pooled: pooled["score"])


def decide(row: Row, decoding: Decoding) -> list[int]:
    """Return the characters at which the answer starts and ends."""
    best = answer(row, decoding)
    return [best["start"], best["end"]]

"""The entities of a text, grouped in any of the ways that transformers' pipeline offers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from duelbench.portable.rows import ASIDE, SCORED, Array, Decoding, Row, softmax
from duelbench.portable.spans import STARTS, quote, spans_in
from duelbench.portable.texts import Tokenised, tokenise_plainly

#: ``none`` gives each token's own tag. ``simple`` joins neighbours with the same tag. The others
#: first give each word one tag: that of its first token, its surest token, or their mean scores.
AGGREGATIONS = ("none", "simple", "first", "max", "average")
#: Whether a token is a later part of a word.
CONTINUES = ASIDE + "continues"


class Tagged(NamedTuple):
    """A token, a word or an entity."""

    first_token: int
    last_token: int
    label: str
    score: float


def tokenise(tokenizer: Any, texts: Sequence[str], limit: int | None) -> Tokenised:
    """A tokeniser that is written in Python cannot say where its tokens stand in the text."""
    options = {"return_special_tokens_mask": True, "return_offsets_mapping": tokenizer.is_fast}
    tokenised = tokenise_plainly(tokenizer, texts, limit, **options)
    (window,) = tokenised.windows
    window[SCORED] = window.pop("special_tokens_mask") == 0
    window[CONTINUES] = np.zeros_like(window[SCORED])
    if tokenizer.is_fast:
        offsets = window.pop("offset_mapping").tolist()
        window |= spans_in(texts[0], offsets, window[SCORED])
        window[CONTINUES] = later_parts(tokenizer, texts[0], window["input_ids"], offsets)
    return tokenised


def later_parts(tokenizer: Any, text: str, ids: Array, offsets: list[list[int]]) -> Array:
    """Tell which tokens continue a word, by the pipeline's rules."""
    if getattr(tokenizer.backend_tokenizer.model, "continuing_subword_prefix", None):
        # Such a token is longer than its text, by a prefix like "##".
        tokens = zip(tokenizer.convert_ids_to_tokens(ids.tolist()), offsets, strict=True)
        found = [len(token) != end - start for token, (start, end) in tokens]
    else:
        found = [start > 0 and " " not in text[start - 1 : start + 1] for start, _ in offsets]
    return np.asarray(np.array(found, bool) & (ids != tokenizer.unk_token_id))


def tagged_parts(row: Row, decoding: Decoding) -> list[Tagged]:
    """Tag each token, or under an aggregation that goes by words, each word."""
    goes_by_words = decoding.aggregation not in ("none", "simple")
    parts: list[list[int]] = []
    for token in np.flatnonzero(row[SCORED][0]).tolist():
        if goes_by_words and parts and row[CONTINUES][0, token]:
            parts[-1].append(token)
        else:
            parts.append([token])
    every_score, tagged = softmax(row["logits"][0]), []
    for tokens in parts:
        scores = every_score[tokens[0]]
        if decoding.aggregation == "max":
            scores = max(every_score[tokens], key=np.max)
        elif decoding.aggregation == "average":
            scores = every_score[tokens].mean(axis=0)
        label = decoding.labels[scores.argmax()]
        tagged.append(Tagged(tokens[0], tokens[-1], label, float(scores.max())))
    return tagged


def joined_parts(parts: Sequence[Tagged]) -> list[Tagged]:
    """Join neighbours of one type, unless the later one is tagged as a beginning."""

    def type_of(part: Tagged) -> str:
        return part.label[2:] if part.label.startswith(("B-", "I-")) else part.label

    groups: list[list[Tagged]] = []
    for part in parts:
        if groups and type_of(groups[-1][-1]) == type_of(part) and not part.label.startswith("B-"):
            groups[-1].append(part)
        else:
            groups.append([part])
    return [
        Tagged(
            group[0].first_token,
            group[-1].last_token,
            group[0].label.split("-", 1)[-1],
            sum(part.score for part in group) / len(group),
        )
        for group in groups
    ]


def entities_in(row: Row, decoding: Decoding) -> list[Tagged]:
    parts = tagged_parts(row, decoding)
    found = parts if decoding.aggregation == "none" else joined_parts(parts)
    return [entity for entity in found if entity.label != "O"]


def decide(row: Row, decoding: Decoding) -> list[list[Any]]:
    return [[one.first_token, one.last_token, one.label] for one in entities_in(row, decoding)]


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    entities = []
    for first, last, label, score in entities_in(row, decoding):
        entity: dict[str, Any] = {"label": label, "score": score}
        if STARTS in row:
            entity["text"], entity["start"], entity["end"] = quote(row, 0, first, last)
        elif decoding.spell:
            entity["text"] = decoding.spell(row["input_ids"][0, first : last + 1].tolist())
        entities.append(entity | {"tokens": [first, last]})
    return {"entities": entities}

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
#: Marks each token that is a later part of a word.
CONTINUES = ASIDE + "continues"
#: The label of a token that is in no entity.
OUTSIDE = "O"


class Tagged(NamedTuple):
    """A token, a word or an entity, with its label."""

    first_token: int
    last_token: int
    label: str
    score: float


def tokenise(tokenizer: Any, texts: Sequence[str], limit: int | None) -> Tokenised:
    """Tokenise a text, and note which tokens get a tag and where they stand in it.

    A tokeniser that is written in Python cannot say where they stand, nor which form one word.
    """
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
    """Return for each token whether it continues a word, by the pipeline's rules."""
    if getattr(tokenizer.backend_tokenizer.model, "continuing_subword_prefix", None):
        # Such a token is longer than its text, by a prefix like "##".
        tokens = tokenizer.convert_ids_to_tokens(ids.tolist())
        continues = [
            len(token) != end - start for token, (start, end) in zip(tokens, offsets, strict=True)
        ]
    else:
        # Such a token neither follows a space nor begins with one.
        continues = [start > 0 and " " not in text[start - 1 : start + 1] for start, _ in offsets]
    is_known = ids != tokenizer.unk_token_id
    return np.asarray(np.array(continues, bool) & is_known)


def parts_to_tag(row: Row, decoding: Decoding) -> list[list[int]]:
    """Return the tokens of each part that gets one tag: a single token, or a whole word."""
    goes_by_words = decoding.aggregation not in ("none", "simple")
    parts: list[list[int]] = []
    for token in np.flatnonzero(row[SCORED][0]).tolist():
        if goes_by_words and parts and row[CONTINUES][0, token]:
            parts[-1].append(token)
        else:
            parts.append([token])
    return parts


def tagged_parts(row: Row, decoding: Decoding) -> list[Tagged]:
    """Tag each token, or under an aggregation that goes by words, each word."""
    scores_by_token = softmax(row["logits"][0])
    tagged = []
    for tokens in parts_to_tag(row, decoding):
        if decoding.aggregation == "max":
            scores = max(scores_by_token[tokens], key=np.max)
        elif decoding.aggregation == "average":
            scores = scores_by_token[tokens].mean(axis=0)
        else:
            scores = scores_by_token[tokens[0]]
        label = decoding.labels[scores.argmax()]
        tagged.append(Tagged(tokens[0], tokens[-1], label, float(scores.max())))
    return tagged


def entity_type(label: str) -> str:
    """Return a label without its mark for the beginning or the inside of an entity."""
    return label[2:] if label.startswith(("B-", "I-")) else label


def joined_parts(parts: Sequence[Tagged]) -> list[Tagged]:
    """Join neighbours of one type, unless the later one is tagged as a beginning."""
    groups: list[list[Tagged]] = []
    for part in parts:
        has_last_type = bool(groups) and entity_type(groups[-1][-1].label) == entity_type(
            part.label
        )
        if has_last_type and not part.label.startswith("B-"):
            groups[-1].append(part)
        else:
            groups.append([part])
    return [
        Tagged(
            first_token=group[0].first_token,
            last_token=group[-1].last_token,
            label=group[0].label.split("-", 1)[-1],  # here the pipeline drops any mark, as "S-"
            score=sum(part.score for part in group) / len(group),
        )
        for group in groups
    ]


def entities_in(row: Row, decoding: Decoding) -> list[Tagged]:
    """Return the row's entities, grouped by the aggregation that ``decoding`` names."""
    parts = tagged_parts(row, decoding)
    if decoding.aggregation != "none":
        parts = joined_parts(parts)
    return [part for part in parts if part.label != OUTSIDE]


def decide(row: Row, decoding: Decoding) -> list[list[Any]]:
    """Return the first token, the last token and the label of each entity."""
    entities = entities_in(row, decoding)
    return [[entity.first_token, entity.last_token, entity.label] for entity in entities]


def answer(row: Row, decoding: Decoding) -> dict[str, Any]:
    """Return the entities, each with its text and, if the tokeniser told it, its place."""
    entities = []
    for entity in entities_in(row, decoding):
        first, last = entity.first_token, entity.last_token
        fields: dict[str, Any] = {"label": entity.label, "score": entity.score}
        if STARTS in row:
            quoted = quote(row, 0, first, last)
            fields |= {"text": quoted.text, "start": quoted.start, "end": quoted.end}
        elif decoding.spell:
            fields["text"] = decoding.spell(row["input_ids"][0, first : last + 1].tolist())
        fields["tokens"] = [first, last]
        entities.append(fields)
    return {"entities": entities}

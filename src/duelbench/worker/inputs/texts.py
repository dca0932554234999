"""Rows of text as batches, by the checkpoint's own tokeniser and settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from duelbench.catalog import heads
from duelbench.portable.rows import SCORED
from duelbench.portable.texts import (
    Padding,
    Tokenised,
    batch_of_texts,
    tokenise_plainly,
    with_prompt,
    without_unread_ends,
)
from duelbench.worker.backend import Array, Unsupported
from duelbench.worker.checkpoint import Checkpoint

_MASKED_SHARE = 0.15
#: The window in which transformers' pipeline reads a question and its context.
_QUESTION_WINDOW = 384
#: A tokeniser without a limit names a number far above this.
_NO_LIMIT = 10**9
#: A row of so many characters takes a tokeniser a good part of a second, and each is tokenised
#: several times. Rows that stay as long when their unread ends are dropped have a limit together.
_HUGE_ROW, _MOST_IN_HUGE_ROWS = 100_000, 5_000_000


def own_limit(checkpoint: Checkpoint, new_tokens: int | None = None) -> int | None:
    """Return the most tokens that the model's makers let a row keep, or None for any number."""
    stated = checkpoint.head.token_limit or checkpoint.tokenizer.model_max_length
    limits = [stated, checkpoint.architecture().longest]
    if checkpoint.head.kind is heads.QUESTIONS:
        limits.append(_QUESTION_WINDOW)
    limit = min((int(one) for one in limits if one and one < _NO_LIMIT), default=None)
    if limit and new_tokens and checkpoint.kind == "decoder":
        return limit - new_tokens
    return limit


def padding_of(checkpoint: Checkpoint) -> Padding:
    tokenizer, of_the_model = checkpoint.tokenizer, checkpoint.architecture().pad_id
    wanted = [tokenizer.pad_token_id, of_the_model, tokenizer.eos_token_id, 0]
    if checkpoint.finds_last_token_by_pad_id:
        wanted.insert(0, of_the_model)
    token_id = next(one for one in wanted if one is not None)
    return Padding(token_id, checkpoint.pads_on_the_left)


def with_a_mask(checkpoint: Checkpoint, row: Sequence[str]) -> list[str]:
    """Give a model of masked words something to fill in, where the text has no mask."""
    if checkpoint.head.kind is heads.MASKED_WORDS:
        mask = checkpoint.tokenizer.mask_token
        return [text if mask in text else f"{mask} {text}" for text in row]
    return list(row)


def as_far_as_read(checkpoint: Checkpoint, row: Sequence[str], limit: int | None) -> list[str]:
    """Return the row without what a cut at ``limit`` leaves unread. A context is never cut."""
    is_cut = checkpoint.head.kind is not heads.QUESTIONS
    return without_unread_ends(checkpoint.tokenizer, row, limit if is_cut else None)


class Texts:
    def __init__(
        self,
        checkpoint: Checkpoint,
        rows: Sequence[Sequence[str]],
        seq_len: int | None,
        new_tokens: int | None,
    ) -> None:
        """Without ``seq_len``, rows are cut only at the model's own limit."""
        self._checkpoint, self._kind, self._rows = checkpoint, checkpoint.head.kind, rows
        self._prompt = checkpoint.head.prompt_for(checkpoint.job.prompt)
        self._padding, self.classes = padding_of(checkpoint), checkpoint.classes
        own = own_limit(checkpoint, new_tokens)
        self.limit = own if seq_len is None else seq_len
        self._check(is_pair=len(rows[0]) == 2)
        self._check_size()
        self.lengths: list[int] = []  # of each row's longest window
        self._tokens: list[int] = []  # in all its windows
        #: The places of the rows that ``seq_len`` makes other than the model's own limit would.
        self.recut: list[int] = []
        self._cut = self._windowed = 0
        for place in range(len(rows)):
            row = self._tokenised(place)
            self.lengths.append(row.length)
            self._tokens.append(sum(len(window["input_ids"]) for window in row.windows))
            self._cut += row.is_cut
            self._windowed += len(row.windows) > 1
            if seq_len and seq_len != own and row.whole_length > min(seq_len, own or seq_len):
                self.recut.append(place)
        self.longest = seq_len or max(self.lengths)
        self.has_one_line_for_each_row = not self._windowed
        self.notes = self._notes(seq_len, own)
        self._farthest = max(own, seq_len or 0) if own else None

    def recut_row(self, place: int) -> list[str]:
        """Return as much of the row as is read with ``seq_len`` or without it."""
        row = with_a_mask(self._checkpoint, self._rows[place])
        return as_far_as_read(self._checkpoint, row, self._farthest)

    def _check(self, is_pair: bool) -> None:
        kind, tokenizer = self._kind, self._checkpoint.tokenizer
        if is_pair and kind.pairs is heads.Pairs.NEVER:
            raise Unsupported(f"this {kind.name} takes one text, not a pair; name one in columns")
        if not is_pair and kind.pairs is heads.Pairs.REQUIRED:
            raise Unsupported(f"{kind.name} takes a pair; add columns=[QUESTION,CONTEXT]")
        if kind is heads.QUESTIONS and not tokenizer.is_fast:
            raise Unsupported("its tokeniser is written in Python, and cannot place an answer")
        if kind is heads.TAGGER and self._prompt:
            raise Unsupported("a token classifier would tag the prompt too; leave prompt out")
        marks = tokenizer.num_special_tokens_to_add(is_pair)
        if self.limit is not None and self.limit <= marks:
            raise Unsupported(
                f"a limit of {self.limit} tokens leaves no room beside {marks} special tokens; "
                "raise seq_len, or lower new_tokens"
            )

    def _check_size(self) -> None:
        characters = 0
        for row in self._rows:
            if sum(map(len, row)) > _HUGE_ROW:
                size = sum(map(len, as_far_as_read(self._checkpoint, row, self.limit)))
                characters += size if size > _HUGE_ROW else 0
            if characters > _MOST_IN_HUGE_ROWS:
                raise Unsupported(
                    f"rows of over {_HUGE_ROW:,} characters have to be tokenised whole here, and "
                    f"may have {_MOST_IN_HUGE_ROWS:,} together; split them, or give fewer"
                )

    def _notes(self, seq_len: int | None, own: int | None) -> list[str]:
        limit = f"seq_len={seq_len}" if seq_len else f"the model's limit of {own} tokens"
        rows, notes = f"{len(self._rows):,} rows", []
        if self._cut:
            notes.append(f"{limit} cut {self._cut:,} of {rows}")
        if self._windowed:
            notes.append(f"{self._windowed:,} of {rows} are read in windows of {self.limit} tokens")
        if seq_len and own and seq_len > own and self.recut:
            notes.append(f"{limit} lets {len(self.recut):,} of {rows} pass the model's own {own}")
        return notes

    def _tokenised(self, place: int) -> Tokenised:
        head, tokenizer = self._checkpoint.head, self._checkpoint.tokenizer
        texts = with_prompt(self._rows[place], self._prompt, head.lowers)
        if self._kind is heads.GENERATION:
            return tokenise_plainly(tokenizer, texts, self.limit, return_token_type_ids=False)
        tokenise = self._kind.code.tokenise if self._kind.is_per_token else tokenise_plainly
        try:
            tokenised: Tokenised = tokenise(tokenizer, texts, self.limit)
        except ValueError as error:
            raise Unsupported(f"a row cannot be read: {error}") from None
        return tokenised

    def preprocess(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        """What a deployment does for each batch."""
        padding = self._padding._replace(least_length=least_length)
        return batch_of_texts([self._tokenised(place) for place in places], padding)

    def batch(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        batch = self.preprocess(places, least_length)
        if self._kind is heads.MASKED_WORDS:
            for line, place in enumerate(places):
                if not batch[SCORED][line].any():
                    self._mask(batch["input_ids"][line], batch[SCORED][line], place)
        return batch

    def _mask(self, ids: Array, scored: Array, place: int) -> None:
        """Mask some words of a row that brings no masks of its own, alike in any batch."""
        tokenizer, own_ids = self._checkpoint.tokenizer, ids[: self.lengths[place]]
        marks = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        words = np.flatnonzero(~np.isin(own_ids, list(marks)))
        order = np.random.default_rng([self._checkpoint.job.seed, place]).permutation(words)
        chosen = order[: max(1, round(_MASKED_SHARE * len(words)))]
        ids[chosen], scored[chosen] = tokenizer.mask_token_id, True

    def readings(self, places: Sequence[int], batches: Sequence[Any]) -> dict[str, float]:
        tokens = sum(self._tokens[place] for place in places)
        positions = sum(batch["input_ids"].size for batch in batches)
        found = {
            "timed_tokens": tokens,
            "padding_share": 1 - tokens / positions,
            "cut_rows": self._cut,
        }
        return found | ({"recut_rows": len(self.recut)} if self.recut else {})

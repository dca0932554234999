"""Rows of text as batches, by the checkpoint's own tokeniser and settings."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from duelbench.catalog.heads import Pairs
from duelbench.portable.generation import fitting_message, tokenise_prompt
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
from duelbench.worker.models import decoding

#: So many of a row's words are masked if it brings no masks, as in BERT's pretraining.
_MASKED_SHARE = 0.15
#: A tokeniser without a limit names a number far above this.
_NO_LIMIT_TOKENS = 10**9
#: A row of this size takes a tokeniser a good part of a second, and is tokenised several times.
_HUGE_ROW_CHARACTERS = 100_000
#: The limit for all rows together that are still huge when their unread ends are dropped.
_MOST_CHARACTERS_IN_HUGE_ROWS = 5_000_000


def own_limit(checkpoint: Checkpoint, new_tokens: int | None = None) -> int | None:
    """Return the most tokens that the model's makers let a row keep, or None for any number."""
    head = checkpoint.head
    limits = [
        head.token_limit or checkpoint.tokenizer.model_max_length,
        checkpoint.architecture().longest,
        head.kind.window_tokens,
    ]
    true_limits = [int(limit) for limit in limits if limit and limit < _NO_LIMIT_TOKENS]
    if not true_limits:
        return None
    if new_tokens and checkpoint.kind == "decoder":  # whose new tokens follow the row's
        return min(true_limits) - new_tokens
    return min(true_limits)


def padding_of(checkpoint: Checkpoint) -> Padding:
    """Return with which token, and on which side, the model's rows are padded."""
    tokenizer = checkpoint.tokenizer
    config_pad_id = checkpoint.architecture().pad_id
    preferred_ids = [tokenizer.pad_token_id, config_pad_id, tokenizer.eos_token_id, 0]
    if checkpoint.finds_last_token_by_pad_id:
        preferred_ids.insert(0, config_pad_id)
    pad_id = next(token_id for token_id in preferred_ids if token_id is not None)
    return Padding(pad_id, checkpoint.pads_on_the_left)


def with_a_mask(checkpoint: Checkpoint, row: Sequence[str]) -> list[str]:
    """Give a head that fills in masks something to fill in, where the text has no mask."""
    if not checkpoint.head.kind.fills_masks:
        return list(row)
    mask = checkpoint.tokenizer.mask_token
    return [text if mask in text else f"{mask} {text}" for text in row]


def _as_far_as_read(checkpoint: Checkpoint, row: Sequence[str], limit: int | None) -> list[str]:
    """Return the row without what a cut at ``limit`` leaves unread."""
    if checkpoint.head.kind.reads_in_windows:  # and so reads all of it
        return list(row)
    return without_unread_ends(checkpoint.tokenizer, row, limit)


class Texts:
    """The user's rows of text. A row's *place* is its index among them."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        rows: Sequence[Sequence[str]],
        seq_len: int | None,
        new_tokens: int | None,
    ) -> None:
        """Tokenise each row to measure it. Without ``seq_len``, only the model's limit cuts it."""
        self._checkpoint = checkpoint
        self._head_kind = checkpoint.head.kind
        self._rows = rows
        self._prompt = checkpoint.head.prompt_for(checkpoint.job.prompt)
        self._padding = padding_of(checkpoint)
        self._seq_len = seq_len
        self._own_limit = own_limit(checkpoint, new_tokens)
        self._limit = self._own_limit if seq_len is None else seq_len
        self._refuse_what_the_head_cannot_take(is_pair=len(rows[0]) == 2)
        self._refuse_huge_rows()

        self.classes = checkpoint.classes
        #: For each row, the tokens in its longest window.
        self.lengths: list[int] = []
        #: The places of the rows that ``seq_len`` cuts otherwise than the model's own limit would.
        self.recut: list[int] = []
        self._token_counts: list[int] = []  # for each row, in all its windows
        self._cut_rows = 0
        self._windowed_rows = 0
        for place in range(len(rows)):
            self._measure(place)
        self.longest = seq_len or max(self.lengths)
        self.has_one_line_for_each_row = not self._windowed_rows
        self.notes = self._notes()

    def preprocess(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        """Tokenise and pad these rows, as a deployment does for each batch."""
        padding = self._padding._replace(least_length=least_length)
        return batch_of_texts([self._tokenise(place) for place in places], padding)

    def batch(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        """Return these rows as the batch that every setup is given."""
        batch = self.preprocess(places, least_length)
        if self._head_kind.fills_masks:
            for line, place in enumerate(places):
                if not batch[SCORED][line].any():
                    self._mask_some_words(batch["input_ids"][line], batch[SCORED][line], place)
        return batch

    def readings(self, places: Sequence[int], batches: Iterable[Any]) -> dict[str, float]:
        """Return figures by the names of ``Readings``, given the timed rows and their batches."""
        tokens = sum(self._token_counts[place] for place in places)
        positions = sum(batch["input_ids"].size for batch in batches)
        readings = {
            "timed_tokens": tokens,
            "padding_share": 1 - tokens / positions,
            "cut_rows": self._cut_rows,
        }
        if self.recut:
            readings["recut_rows"] = len(self.recut)
        return readings

    def sampled_row(self, place: int) -> list[str]:
        """Return the row for the makers' code, which would cut a chat's template along with it."""
        row = self._rows[place]
        if not self._checkpoint.job.chat:
            return with_a_mask(self._checkpoint, row)
        message = fitting_message(self._checkpoint.tokenizer, self._prompt + row[0], self._limit)
        if len(message) <= len(self._prompt):
            raise Unsupported(f"prompt leaves no room for a row within {self._limit} tokens")
        return [message.removeprefix(self._prompt)]

    def recut_row(self, place: int) -> list[str]:
        """Return as much of the row as is read with ``seq_len`` or without it."""
        higher_limit = max(self._own_limit, self._seq_len or 0) if self._own_limit else None
        row = with_a_mask(self._checkpoint, self._rows[place])
        return _as_far_as_read(self._checkpoint, row, higher_limit)

    def _refuse_what_the_head_cannot_take(self, is_pair: bool) -> None:
        kind = self._head_kind
        tokenizer = self._checkpoint.tokenizer
        if is_pair and kind.pairs is Pairs.NEVER:
            raise Unsupported(f"this {kind.name} takes one text, not a pair; name one in columns")
        if not is_pair and kind.pairs is Pairs.REQUIRED:
            columns = ",".join(kind.pair_names).upper()
            raise Unsupported(f"{kind.name} takes a pair; add columns=[{columns}]")
        if kind.needs_token_offsets and not tokenizer.is_fast:
            raise Unsupported("its tokeniser is written in Python, and cannot place an answer")
        if self._prompt and not kind.takes_prompt:
            raise Unsupported(f"{kind.why_no_prompt}; leave prompt out")
        if self._checkpoint.job.chat and not tokenizer.chat_template:
            raise Unsupported("its tokeniser has no chat template; leave chat out")
        special_tokens = tokenizer.num_special_tokens_to_add(is_pair)
        if self._limit is not None and self._limit <= special_tokens:
            raise Unsupported(
                f"a limit of {self._limit} tokens leaves no room beside {special_tokens} special "
                "tokens; raise seq_len, or lower new_tokens"
            )

    def _refuse_huge_rows(self) -> None:
        characters_in_huge_rows = 0
        for row in self._rows:
            if sum(map(len, row)) <= _HUGE_ROW_CHARACTERS:
                continue
            read_characters = sum(map(len, _as_far_as_read(self._checkpoint, row, self._limit)))
            if read_characters > _HUGE_ROW_CHARACTERS:
                characters_in_huge_rows += read_characters
            if characters_in_huge_rows > _MOST_CHARACTERS_IN_HUGE_ROWS:
                raise Unsupported(
                    f"rows of over {_HUGE_ROW_CHARACTERS:,} characters have to be tokenised whole "
                    f"here, and may have {_MOST_CHARACTERS_IN_HUGE_ROWS:,} together; split them, "
                    "or give fewer"
                )

    def _measure(self, place: int) -> None:
        row = self._tokenise(place)
        self.lengths.append(row.length)
        self._token_counts.append(sum(len(window["input_ids"]) for window in row.windows))
        if row.is_cut:
            self._cut_rows += 1
        if len(row.windows) > 1:
            self._windowed_rows += 1
        if self._is_recut(row):
            self.recut.append(place)

    def _is_recut(self, row: Tokenised) -> bool:
        """Return whether ``seq_len`` is not the model's limit, and the row passes the lower one."""
        if not self._seq_len or self._seq_len == self._own_limit:
            return False
        return row.whole_length > min(self._seq_len, self._own_limit or self._seq_len)

    def _notes(self) -> list[str]:
        seq_len, model_limit = self._seq_len, self._own_limit
        limit = f"seq_len={seq_len}" if seq_len else f"the model's limit of {model_limit} tokens"
        of_all_rows = f"of {len(self._rows):,} rows"
        notes = []
        if self._cut_rows:
            notes.append(f"{limit} cut {self._cut_rows:,} {of_all_rows}")
        if self._windowed_rows:
            notes.append(
                f"{self._windowed_rows:,} {of_all_rows} are read in windows of {self._limit} tokens"
            )
        if seq_len and model_limit and seq_len > model_limit and self.recut:
            notes.append(
                f"{limit} lets {len(self.recut):,} {of_all_rows} pass the model's own {model_limit}"
            )
        if self._checkpoint.job.task_kind.generates:
            notes += self._notes_on_generation()
        return notes

    def _notes_on_generation(self) -> list[str]:
        checkpoint = self._checkpoint
        notes = [decoding.note_on_unapplied(checkpoint.decoding_settings)]
        if checkpoint.tokenizer.chat_template and not checkpoint.job.chat:
            notes.append("the checkpoint has a chat template, which only chat=true applies")
        return [note for note in notes if note]

    def _tokenise(self, place: int) -> Tokenised:
        tokenizer = self._checkpoint.tokenizer
        texts = with_prompt(self._rows[place], self._prompt, self._checkpoint.head.lowers)
        job, kind = self._checkpoint.job, self._head_kind
        tokenise = kind.code.tokenise if kind.is_per_token else tokenise_plainly
        if job.task_kind.generates:
            tokenise = functools.partial(tokenise_prompt, is_chat=job.chat)
        try:
            tokenised: Tokenised = tokenise(tokenizer, texts, self._limit)
        except ValueError as error:
            raise Unsupported(f"a row cannot be read: {error}") from None
        return tokenised

    def _mask_some_words(self, ids: Array, scored: Array, place: int) -> None:
        """Mask words in the line of a row that brings no masks, the same words in any batch."""
        tokenizer = self._checkpoint.tokenizer
        unpadded_ids = ids[: self.lengths[place]]
        mark_ids = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        word_positions = np.flatnonzero(~np.isin(unpadded_ids, list(mark_ids)))
        generator = np.random.default_rng([self._checkpoint.job.seed, place])
        count = max(1, round(_MASKED_SHARE * len(word_positions)))
        masked_positions = generator.permutation(word_positions)[:count]
        ids[masked_positions] = tokenizer.mask_token_id
        scored[masked_positions] = True

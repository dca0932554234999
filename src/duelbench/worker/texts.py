"""Rows of text as batches, by the checkpoint's own tokeniser."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import transformers

from duelbench.inputs import SCORED
from duelbench.worker.backend import Array, Unavailable, Unsupported
from duelbench.worker.checkpoint import Checkpoint

_MASKED_SHARE = 0.15


def tokenizer_of(checkpoint: Checkpoint) -> Any:
    job, files = checkpoint.job, checkpoint.files
    lacks = f"{job.source} has no tokeniser that loads; save it there with save_pretrained"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            job.source,
            revision=files.revision,
            trust_remote_code=job.trust_remote_code,
            # On the right, a token's position is the same in any batch.
            padding_side="left" if checkpoint.pads_on_the_left else "right",
        )
    except (OSError, TypeError, ValueError, ImportError) as error:
        raise Unavailable(f"{lacks} ({str(error).strip().partition(chr(10))[0]})") from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers 5 makes up an empty one
        raise Unavailable(lacks)
    return tokenizer


class Texts:
    def __init__(
        self, checkpoint: Checkpoint, rows: Sequence[Sequence[str]], seq_len: int, padding: str
    ) -> None:
        self._head, self._seed = checkpoint.head, checkpoint.job.seed
        self._tokenizer, self._padding = tokenizer_of(checkpoint), padding
        self.longest, self.classes, is_pair = seq_len, checkpoint.classes, len(rows[0]) == 2
        if self._head.kind == "generation":
            if is_pair:
                raise Unsupported("generation takes one text, not a pair; name one in columns")
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        if self._head.kind == "question answering" and not is_pair:
            raise Unsupported("question answering takes a pair; add columns=[QUESTION,CONTEXT]")
        if self._head.kind == "embedder":
            if is_pair:
                raise Unsupported("an embedder takes one text, not a pair; name one in columns")
            lowers = self._head.settings.get("do_lower_case")
            rows = [[(text.lower() if lowers else text).strip()] for (text,) in rows]
        if seq_len <= (marks := self._tokenizer.num_special_tokens_to_add(is_pair)):
            raise Unsupported(f"seq_len={seq_len} leaves no room beside {marks} special tokens")
        self._rows = rows
        whole = [len(self._tokenizer(*row, verbose=False)["input_ids"]) for row in rows]
        self.lengths = [min(length, seq_len) for length in whole]
        self.cut = sum(length > seq_len for length in whole)
        self.notes = []
        if self.cut:
            self.notes.append(f"seq_len={seq_len} cut {self.cut:,} of {len(rows):,} rows")
        if max(self.lengths) > (own := self._head.settings.get("max_seq_length") or seq_len):
            self.notes.append(f"sentence-transformers would cut rows at {own} tokens")

    def preprocess(self, places: Sequence[int]) -> Any:
        """What a deployment does for each batch."""
        padding = "max_length" if self._padding == "max_length" else len(places) > 1
        if padding and self._tokenizer.pad_token is None:
            raise Unsupported("its tokeniser has no padding token; use batch=1 padding=longest")
        return self._tokenizer(
            *map(list, zip(*(self._rows[place] for place in places), strict=True)),
            padding=padding,
            truncation=True,
            max_length=self.longest,
            return_attention_mask=True,
            return_special_tokens_mask=self._head.is_per_token,
            return_token_type_ids=False if self._head.kind == "generation" else None,
            return_tensors="np",
        )

    def batch(self, places: Sequence[int]) -> dict[str, Array]:
        encoded = self.preprocess(places)
        batch = {name: array.astype(np.int64) for name, array in encoded.items()}
        if not self._head.is_per_token:
            return batch
        scored = (batch.pop("special_tokens_mask") == 0) & (batch["attention_mask"] == 1)
        for row, place in enumerate(places):
            if self._head.kind == "question answering":
                scored[row] &= np.equal(encoded.sequence_ids(row), 1)
            elif self._head.kind == "masked words":
                scored[row] = self._masked(batch["input_ids"][row], scored[row], place)
        return batch | {SCORED: scored}

    def _masked(self, ids: Array, words: Array, place: int) -> Array:
        """Masks ``ids`` alike in any batch. A row that brings its own masks gets no others."""
        mask_id, places = self._tokenizer.mask_token_id, np.flatnonzero(words)
        if mask_id not in ids:
            order = np.random.default_rng([self._seed, place]).permutation(places)
            ids[order[: max(1, round(_MASKED_SHARE * len(places)))]] = mask_id
        masked: Array = ids == mask_id
        return masked

    def readings(self, places: Sequence[int], batches: Sequence[Any]) -> dict[str, float]:
        tokens = sum(self.lengths[place] for place in places)
        positions = sum(batch["input_ids"].size for batch in batches)
        return {
            "timed_tokens": tokens,
            "padding_share": 1 - tokens / positions,
            "cut_rows": self.cut,
        }

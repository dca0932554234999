"""``task=generate``: greedy generation from token ids, from texts or from audio."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from duelbench.catalog.media import AUDIO
from duelbench.core.inputs import Inputs
from duelbench.portable.generation import up_to_the_end, written
from duelbench.worker import digest, divergence
from duelbench.worker.backend import Array, Call, Outputs
from duelbench.worker.batched import Batch, Batched, are_numbers
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models import whisper

_MOST_CHECKED_TOKENS_OF_A_TRANSCRIPT = 32
#: The last two of Whisper's rules are for the transcript itself. Those before write its opening.
_RULES_AFTER_THE_OPENING = 2


class Generating(Batched):
    """A subclass supplies ``place``, ``run`` and ``read``, and ``build``, ``first`` and ``follow``.

    A transcript of the user's audio stops where it ends. All else takes ``new_tokens`` steps.
    """

    #: Set where ``follow`` takes fewer tokens than ``steps`` without compiling again.
    follows_any_length = False

    def __init__(self, checkpoint: Checkpoint, inputs: Inputs) -> None:
        assert inputs.new_tokens
        self.checkpoint = checkpoint
        self.job = checkpoint.job
        #: Whether the prompts are one batch of random token ids, whose shape never changes.
        self.is_on_bare_ids = not checkpoint.needs_batches(inputs)
        self._transcribes = inputs.is_data and checkpoint.medium == AUDIO
        #: For a transcript: what to add to each step's scores, from ``whisper.rules_of``.
        self.rules = whisper.rules_of(checkpoint) if self._transcribes else None
        self._opening_steps = 0
        if self.rules is not None:
            self._opening_steps = len(self.rules) - _RULES_AFTER_THE_OPENING
        #: The most tokens that ``run`` writes, and transformers' settings for writing them.
        self.steps = self._opening_steps + inputs.new_tokens
        self.settings = checkpoint.greedy(self.steps)
        if self._transcribes:
            self.settings.eos_token_id = self.settings.pad_token_id = checkpoint.config.eos_token_id
        self.build()
        super().__init__(inputs)
        if self.is_on_bare_ids:
            self.first_token = functools.partial(self.first, self.placed[0])

    @abstractmethod
    def build(self) -> None:
        """Get ready for ``place``."""

    @abstractmethod
    def first(self, placed: Any) -> Any:
        """Do what ``run`` does, but stop after one new token."""

    @abstractmethod
    def read(self, returned: Any) -> Array:
        """Return the sequences that ``run`` returned, with their prompts."""

    @abstractmethod
    def follow(self, placed: Any, tokens: Array) -> Array:
        """Return the scores by row and step, from code like ``run``'s made to write ``tokens``."""

    def write(self, placed: Any) -> tuple[Array, Array]:
        """Return the new tokens and their scores. A subclass may get both from one generation."""
        tokens = self._new_tokens(placed)
        return tokens, self.follow(placed, tokens)

    def prompt_length(self, placed: Any) -> int:
        """Return how many tokens come before the new ones in a sequence from ``read``."""
        if self.checkpoint.kind == "encoder-decoder":
            return 1  # the decoder's start mark
        return int(placed["input_ids"].shape[1])

    def first_token_calls(self) -> Sequence[Call]:
        if self._transcribes:  # its first token is only the opening
            return []
        if self.is_on_bare_ids:
            return super().first_token_calls()
        return [functools.partial(self.first, placed) for placed in self.placed]

    def outputs(self, ids: Array) -> Outputs:
        return self._outputs_of({"input_ids": ids})

    def outputs_for(self, inputs: Inputs) -> Outputs:
        if self.is_on_bare_ids:
            return super().outputs_for(inputs)
        by_batch = [self._outputs_of(batch) for batch in inputs.batches]
        return {name: np.concatenate([part[name] for part in by_batch]) for name in by_batch[0]}

    def answers(self, batch: Batch, given: Sequence[Any] | None) -> list[Any] | None:
        """Return the reference's answers, or if those are ``given``, the answers along them.

        Either kind has the ``tokens`` that the model chose, as far as the reference's text goes.
        The reference's has a ``sketch`` of its scores, and the other its divergence in ``nats``.
        """
        placed = self.place(self.arguments_for(batch))
        if self._transcribes:
            return self._transcripts(placed)
        if given:
            return self._answers_along(placed, given[: len(batch["input_ids"])])
        tokens, scores = self.write(placed)
        if not are_numbers(scores):
            return None
        texts = [up_to_the_end(row, self.checkpoint.end_tokens) for row in tokens.tolist()]
        return [
            {"tokens": text, "sketch": divergence.sketch_of(logits[: len(text)])}
            for text, logits in zip(texts, scores, strict=True)
        ]

    def _answers_along(self, placed: Any, expected: Sequence[Any]) -> list[Any] | None:
        texts = [answer["tokens"] for answer in expected]
        steps = max(map(len, texts)) if self.follows_any_length else self.steps
        scores = self.follow(
            placed, np.array([np.pad(one, (0, steps - len(one))) for one in texts])
        )
        rows = [logits[: len(text)] for logits, text in zip(scores, texts, strict=True)]
        if not are_numbers(*rows):
            return None
        return [
            {
                "tokens": logits.argmax(axis=-1).tolist(),
                "nats": divergence.divergence_from(answer["sketch"], logits),
            }
            for logits, answer in zip(rows, expected, strict=True)
        ]

    def _transcripts(self, placed: Any) -> list[Any]:
        rows = self._new_tokens(placed)[:, self._opening_steps :].tolist()
        end_mark = self.settings.eos_token_id
        return [row[: row.index(end_mark)] if end_mark in row else row for row in rows]

    def printed(self, batch: Batch, labels: Sequence[str]) -> list[Any] | None:
        tokens = self._new_tokens(self.place(self.arguments_for(batch)))
        return [written(row, self.checkpoint.end_tokens) for row in tokens.tolist()]

    def _outputs_of(self, batch: Batch) -> Outputs:
        """Return the tokens that the timed code writes for one batch, and their best scores."""
        placed = self.place(self.arguments_for(batch))
        opening = self._opening_steps
        tokens = self._new_tokens(placed)
        if self._transcribes:
            tokens = tokens[:, : opening + _MOST_CHECKED_TOKENS_OF_A_TRANSCRIPT]
        scores = self.follow(placed, tokens)
        return digest.generation(tokens[:, opening:], scores[:, opening:])

    def _new_tokens(self, placed: Any) -> Array:
        """Return what the timed code writes. An ended transcript is filled with its end mark."""
        tokens = self.read(self.run(placed))[:, self.prompt_length(placed) :]
        lacking = self.steps - tokens.shape[1]
        if lacking and not self._transcribes:
            raise RuntimeError(f"{tokens.shape[1]} tokens were generated instead of {self.steps}")
        return np.pad(tokens, ((0, 0), (0, lacking)), constant_values=self.settings.pad_token_id)

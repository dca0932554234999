"""Greedy generation on batches, from texts or from audio."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from duelbench.catalog.media import AUDIO
from duelbench.core.inputs import Inputs
from duelbench.worker import digest
from duelbench.worker.backend import Array, Outputs
from duelbench.worker.batched import Batch, Batched, are_numbers, arguments_in
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models import whisper

_MOST_CHECKED_OF_A_TRANSCRIPT = 32


class Generating(Batched):
    """A transcript of the user's audio stops where it ends. All else takes ``new_tokens`` steps."""

    def __init__(self, checkpoint: Checkpoint, inputs: Inputs) -> None:
        assert inputs.new_tokens
        self.checkpoint, self.job = checkpoint, checkpoint.job
        is_speech = inputs.is_data and checkpoint.medium == AUDIO
        #: As ``whisper.rules_of`` gives them.
        self.rules = whisper.rules_of(checkpoint) if is_speech else None
        self._opening = 0 if self.rules is None else len(self.rules) - 2
        self.steps = self._opening + inputs.new_tokens
        self.settings = checkpoint.greedy(self.steps)
        if is_speech:
            self.settings.eos_token_id = self.settings.pad_token_id = checkpoint.config.eos_token_id
        self.build()
        super().__init__(inputs)
        if not is_speech:
            self.first_token_calls = [functools.partial(self.first, one) for one in self.placed]

    @abstractmethod
    def build(self) -> None:
        """Get ready for ``place``."""

    @abstractmethod
    def first(self, placed: Any) -> Any:
        """As ``run``, for one step."""

    @abstractmethod
    def read(self, returned: Any) -> Array:
        """The sequences that ``run`` returned, with their prompts."""

    @abstractmethod
    def follow(self, placed: Any, tokens: Array) -> Array:
        """Scores by row and step, from code like ``run``'s that is made to write ``tokens``."""

    def prompt_length(self, placed: Any) -> int:
        has_two = self.checkpoint.kind == "encoder-decoder"
        return 1 if has_two else int(placed["input_ids"].shape[1])

    def _written(self, placed: Any) -> Array:
        """A transcript that ended is filled with its end mark."""
        tokens = self.read(self.run(placed))[:, self.prompt_length(placed) :]
        if (lacking := self.steps - tokens.shape[1]) and self.rules is None:
            raise RuntimeError(f"{tokens.shape[1]} tokens were generated instead of {self.steps}")
        return np.pad(tokens, ((0, 0), (0, lacking)), constant_values=self.settings.pad_token_id)

    def outputs_for(self, inputs: Inputs) -> Outputs:
        found, opening = [], self._opening
        for placed in map(self.place, map(arguments_in, inputs.batches)):
            tokens = self._written(placed)
            if self.rules is not None:
                tokens = tokens[:, : opening + _MOST_CHECKED_OF_A_TRANSCRIPT]
            scores = self.follow(placed, tokens)
            found.append(digest.generation(tokens[:, opening:], scores[:, opening:]))
        return {name: np.concatenate([one[name] for one in found]) for name in found[0]}

    def answers(self, batch: Batch, given: Sequence[Any] | None) -> list[Any] | None:
        placed = self.place(arguments_in(batch))
        if given:
            scores = self.follow(placed, np.array(given[: len(batch["input_ids"])]))
            return list(scores.argmax(axis=-1).tolist()) if are_numbers(scores) else None
        end, rows = self.settings.eos_token_id, self._written(placed)[:, self._opening :].tolist()
        return [row[: row.index(end)] if end in row else row for row in rows]

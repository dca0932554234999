"""Greedy generation with KerasHub's own loop and cache."""

from collections.abc import Callable
from typing import Any

import keras_hub
import numpy as np
from keras import ops

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array
from duelbench.worker.backends.kerashub.compiling import Compiling, array_of
from duelbench.worker.backends.kerashub.families import Family
from duelbench.worker.backends.kerashub.model import arguments_for
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.generating import Generating
from duelbench.worker.inputs.buckets import Buckets


def _lengths(mask: Any) -> Any:
    return ops.sum(ops.cast(mask, "int32"), axis=1)


class _Greedy(keras_hub.samplers.GreedySampler):
    """It stops once every row has its new tokens. KerasHub's would fill a bucket to its end."""

    def __init__(self, steps: Any) -> None:
        super().__init__()
        self.steps = steps

    def run_loop(self, cond: Any, body: Any, model: Any, loop_vars: Any, **_: Any) -> Any:
        *_others, start, mask = loop_vars
        rounds = ops.max(_lengths(mask)) - start + self.steps
        self.last = super().run_loop(cond, body, model, loop_vars, rounds)
        return self.last


class _Following(_Greedy):
    """It writes the given tokens, and carries each step's scores along beside the cache."""

    def __init__(self, tokens: Any, width: int) -> None:
        super().__init__(tokens.shape[1])
        self._tokens, self._width = tokens, width

    def __call__(self, next: Callable[..., Any], cache: Any, mask: Any, **others: Any) -> Any:
        def noting(prompt: Any, carried: Any, index: Any) -> Any:
            logits, hidden, cache = next(prompt, carried[0], index)
            is_now = ops.equal((index - _lengths(mask))[:, None], ops.arange(self.steps))
            scores = ops.where(is_now[..., None], ops.cast(logits, "float32")[:, None], carried[1])
            token = ops.sum(ops.where(is_now, self._tokens, 0), axis=1)
            return ops.one_hot(token, self._width), hidden, (cache, scores)

        blank = ops.zeros((*self._tokens.shape, self._width), "float32")
        return super().__call__(next=noting, cache=(cache, blank), mask=mask, **others)

    @property
    def scores(self) -> Any:
        return self.last[1][1]


class Generate(Compiling, Generating):
    """Its cache has a fixed size, so compiled prompts get buckets."""

    def __init__(self, model: Any, family: Family, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model, self.functions, self._family = model, [], family
        self._has_buckets = inputs.is_data and checkpoint.job.mode != "eager"
        self._buckets = Buckets(checkpoint, inputs.longest if self._has_buckets else None)
        super().__init__(checkpoint, inputs)

    def build(self) -> None:
        """The first token is the same function stopped early, so the rest is the later steps."""
        self._all, self._one = (self.placed_on_device(np.int32(n)) for n in (self.steps, 1))
        self._greedy = self.compiled(lambda placed, steps: self._generate(placed, _Greedy(steps)))
        self._twin = self.compiled(self._scores)

    def _generate(self, placed: Any, sampler: _Greedy) -> Any:
        """As the model's ``generate``, less its tokeniser and its copies to the host."""
        self.model.sampler = sampler
        room = (0, 0), (0, self.steps)
        inputs = {name: ops.pad(tensor, room) for name, tensor in placed.items()}
        written = self.model.generate_step(inputs)["token_ids"]
        self.model.sampler = None  # which holds the last cache
        return written

    def _scores(self, placed: Any, tokens: Any) -> Any:
        sampler = _Following(tokens, self.model.backbone.vocabulary_size)
        self._generate(placed, sampler)
        return sampler.scores

    def place(self, batch: Batch) -> Any:
        """KerasHub wants its padding behind the prompt."""
        batch = self._buckets.padded(batch)
        order = np.argsort(batch["attention_mask"] == 0, axis=1, kind="stable")
        moved = {name: np.take_along_axis(array, order, axis=1) for name, array in batch.items()}
        return self.placed_on_device(arguments_for(self._family, moved))

    def run(self, placed: Any) -> Any:
        return self._greedy(placed, self._all), placed["padding_mask"]

    def first(self, placed: Any) -> Any:
        return self._greedy(placed, self._one)

    def prompt_length(self, placed: Any) -> int:
        return 0

    def read(self, returned: Any) -> Array:
        """The new tokens alone, which follow each row's own prompt."""
        sequences, mask = map(array_of, returned)
        places = mask.sum(axis=1, keepdims=True) + np.arange(self.steps)
        return np.take_along_axis(sequences, places, axis=1).astype(np.int64)

    def follow(self, placed: Any, tokens: Array) -> Array:
        return array_of(self._twin(placed, self.placed_on_device(tokens.astype(np.int32))))

    def facts(self) -> dict[str, str]:
        return super().facts() | ({"shapes": str(self._buckets)} if self._has_buckets else {})

"""``task=generate`` in KerasHub, with its own loop and cache."""

from collections.abc import Callable
from typing import Any

import keras_hub
import numpy as np
from keras import ops

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array
from duelbench.worker.backends.compiler import CompiledProgram, Compiler
from duelbench.worker.backends.kerashub.families import Family
from duelbench.worker.backends.kerashub.model import array_of, backbone_arguments
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.generating import Generating
from duelbench.worker.inputs.buckets import Buckets


def _prompt_lengths(mask: Any) -> Any:
    return ops.sum(ops.cast(mask, "int32"), axis=1)


class _Greedy(keras_hub.samplers.GreedySampler):
    """It stops once every row has its new tokens. KerasHub's would fill a bucket to its end."""

    def __init__(self, steps: Any) -> None:
        super().__init__()
        self.steps = steps

    def run_loop(self, cond: Any, body: Any, model: Any, loop_vars: Any, **_: Any) -> Any:
        *_others, start, mask = loop_vars
        iterations = ops.max(_prompt_lengths(mask)) - start + self.steps
        self.final_loop_vars = super().run_loop(cond, body, model, loop_vars, iterations)
        return self.final_loop_vars


class _Following(_Greedy):
    """It writes the given tokens, and carries each step's scores along beside the cache."""

    def __init__(self, tokens: Any, vocab_size: int) -> None:
        super().__init__(tokens.shape[1])
        self._tokens = tokens
        self._vocab_size = vocab_size

    def __call__(self, next: Callable[..., Any], cache: Any, mask: Any, **others: Any) -> Any:
        def note_and_force(prompt: Any, carried: Any, index: Any) -> Any:
            cache, scores = carried
            logits, hidden, cache = next(prompt, cache, index)
            # Prompts differ in length, so each row is at a step of its own.
            step_of_row = index - _prompt_lengths(mask)
            is_this_step = ops.equal(step_of_row[:, None], ops.arange(self.steps))
            scores = ops.where(
                is_this_step[..., None], ops.cast(logits, "float32")[:, None], scores
            )
            token = ops.sum(ops.where(is_this_step, self._tokens, 0), axis=1)
            return ops.one_hot(token, self._vocab_size), hidden, (cache, scores)

        blank_scores = ops.zeros((*self._tokens.shape, self._vocab_size), "float32")
        return super().__call__(
            next=note_and_force, cache=(cache, blank_scores), mask=mask, **others
        )

    @property
    def scores(self) -> Any:
        """The noted scores by row and step, once the loop has run."""
        _cache, scores = self.final_loop_vars[1]
        return scores


class Generate(CompiledProgram, Generating):
    """Its cache has a fixed size, so compiled prompts get buckets."""

    def __init__(
        self, model: Any, family: Family, compiler: Compiler, checkpoint: Checkpoint, inputs: Inputs
    ) -> None:
        self.use(compiler)
        self.model = model
        self._family = family
        self._has_buckets = inputs.is_data and checkpoint.job.mode != "eager"
        self._buckets = Buckets(checkpoint, inputs.longest if self._has_buckets else None)
        super().__init__(checkpoint, inputs)

    def build(self) -> None:
        """Compile one function, which takes the number of steps as a tensor.

        The first token is that function stopped early, so the rest of a call is the later steps.
        """
        compiler = self.compiler
        self._all_steps = compiler.to_device(np.int32(self.steps))
        self._one_step = compiler.to_device(np.int32(1))
        self._greedy = compiler.compiled(
            lambda placed, steps: self._generate(placed, _Greedy(steps))
        )
        self._follower = compiler.compiled(self._scores_along)

    def _generate(self, placed: Any, sampler: _Greedy) -> Any:
        """Do what the model's ``generate`` does, less its tokeniser and its copies to the host."""
        self.model.sampler = sampler
        room_for_new_tokens = ((0, 0), (0, self.steps))
        inputs = {name: ops.pad(tensor, room_for_new_tokens) for name, tensor in placed.items()}
        sequences = self.model.generate_step(inputs)["token_ids"]
        self.model.sampler = None  # which holds the last cache
        return sequences

    def _scores_along(self, placed: Any, tokens: Any) -> Any:
        sampler = _Following(tokens, self.model.backbone.vocabulary_size)
        self._generate(placed, sampler)
        return sampler.scores

    def place(self, batch: Batch) -> Any:
        """Return the batch on the device, with its padding behind each prompt as KerasHub wants."""
        batch = self._buckets.padded(batch)
        order = np.argsort(batch["attention_mask"] == 0, axis=1, kind="stable")
        moved = {name: np.take_along_axis(array, order, axis=1) for name, array in batch.items()}
        return self.compiler.to_device(backbone_arguments(self._family, moved))

    def run(self, placed: Any) -> Any:
        return self._greedy(placed, self._all_steps), placed["padding_mask"]

    def first(self, placed: Any) -> Any:
        return self._greedy(placed, self._one_step)

    def read(self, returned: Any) -> Array:
        """Return the new tokens alone, which follow each row's own prompt."""
        sequences, mask = map(array_of, returned)
        places = mask.sum(axis=1, keepdims=True) + np.arange(self.steps)
        return np.take_along_axis(sequences, places, axis=1).astype(np.int64)

    def prompt_length(self, placed: Any) -> int:
        return 0  # ``read`` has left the prompts out

    def follow(self, placed: Any, tokens: Array) -> Array:
        return array_of(self._follower(placed, self.compiler.to_device(tokens.astype(np.int32))))

    def facts(self) -> dict[str, str]:
        facts = super().facts()
        if self._has_buckets:
            facts["shapes"] = str(self._buckets)
        return facts

"""Generation on the user's texts, and on audio, in TensorFlow."""

from typing import Any

import tensorflow as tf
from transformers import TFGenerationMixin, TFLogitsProcessorList

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array
from duelbench.worker.backends.tensorflow.programs import first_step, tensor_of
from duelbench.worker.backends.tf_runtime import Functions
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.generating import Generating
from duelbench.worker.inputs.buckets import Buckets


class Generate(Functions, Generating):
    """In a graph, transformers' ``generate`` needs to know its shapes, so prompts get buckets."""

    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model, self.functions = model, []
        self._buckets = Buckets(
            checkpoint, None if checkpoint.job.mode == "eager" else inputs.longest
        )
        self._twins: dict[tuple[int, ...], tuple[Any, Any]] = {}
        Generating.__init__(self, checkpoint, inputs)

    def build(self) -> None:
        self.model.generation_config = self.checkpoint.greedy(self.steps)
        self._rules = None if self.rules is None else tensor_of(self.rules)
        self._whole = self.compiled(lambda placed: self._generate(placed, self.settings))
        one_step = self.checkpoint.greedy(1)
        self._first = self.compiled(lambda placed: self._generate(placed, one_step))

    def _ruled(self, ids: Any, scores: Any, length: Any) -> Any:
        assert self._rules is not None
        rule = tf.gather(self._rules, tf.minimum(length, self._rules.shape[0]) - 1)
        return scores + tf.cast(rule, scores.dtype)

    def _generate(self, placed: Any, settings: Any, *watchers: Any) -> Any:
        if settings.max_new_tokens == 1 and self.job.mode != "eager" and self._rules is None:
            return first_step(self.model, self.checkpoint, placed, *watchers)
        rules = [] if self._rules is None else [self._ruled]
        return TFGenerationMixin.generate(
            self.model,
            placed[self.model.main_input_name],
            **{name: placed[name] for name in placed.keys() & {"attention_mask"}},
            generation_config=settings,
            logits_processor=TFLogitsProcessorList([*rules, *watchers]),
        )

    def place(self, batch: Batch) -> dict[str, Any]:
        return {name: tensor_of(array) for name, array in self._buckets.padded(batch).items()}

    def run(self, placed: Any) -> Any:
        return self._whole(placed)

    def first(self, placed: Any) -> Any:
        return self._first(placed)

    def read(self, returned: Any) -> Array:
        sequences: Array = returned.numpy()
        return sequences

    def follow(self, placed: Any, tokens: Array) -> Array:
        """A compiled ``generate`` returns no scores, so a twin notes them in a variable."""
        if tokens.shape not in self._twins:
            self._twins[tokens.shape] = self._twin(*tokens.shape)
        twin, noted = self._twins[tokens.shape]
        twin(placed, tensor_of(tokens))
        scores: Array = noted.numpy().swapaxes(0, 1)
        return scores

    def _twin(self, rows: int, steps: int) -> tuple[Any, Any]:
        width = self.checkpoint.architecture().vocab_size
        noted = tf.Variable(tf.zeros((steps, rows, width)))

        def twin(placed: Any, tokens: Any) -> Any:
            def note(ids: Any, scores: Any, length: Any) -> Any:
                step = length - self.prompt_length(placed)
                noted.scatter_nd_update([[step]], [tf.cast(scores, tf.float32)])
                return tf.one_hot(tf.gather(tokens, step, axis=1), width, dtype=scores.dtype)

            return self._generate(placed, self.checkpoint.greedy(steps), note)

        return self.compiled(twin), noted

    def facts(self) -> dict[str, str]:
        return super().facts() | (
            {} if self.job.mode == "eager" else {"shapes": str(self._buckets)}
        )

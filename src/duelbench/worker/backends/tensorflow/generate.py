"""``task=generate`` in TensorFlow, by transformers' own ``generate``."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from transformers import TFGenerationMixin, TFLogitsProcessorList

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array
from duelbench.worker.backends.compiler import CompiledProgram
from duelbench.worker.backends.tensorflow.tensors import tensor_of, tensors_for
from duelbench.worker.backends.tf_runtime import TensorFlowCompiler
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.generating import Generating
from duelbench.worker.inputs.buckets import Buckets

#: One of transformers' logits processors: given the ids so far and their length, it changes a
#: step's scores.
_Processor = Callable[[Any, Any, Any], Any]


class _Follower(NamedTuple):
    """Code like the timed code that writes given tokens. A compiled ``generate`` has no scores."""

    function: Callable[[Any, Any], Any]  # of what ``place`` returned, and of the tokens
    scores: Any  # the variable that it notes them in, by step and row


class Generate(CompiledProgram, Generating):
    """In a graph, transformers' ``generate`` needs to know its shapes, so prompts get buckets.

    Bare token ids are placed as one tensor, and get their mask inside the timed function.
    """

    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.use(TensorFlowCompiler(checkpoint.job))
        self.model = model
        self._is_eager = checkpoint.job.mode == "eager"
        self._buckets = Buckets(checkpoint, None if self._is_eager else inputs.longest)
        #: By the shape of the tokens that they write.
        self._followers: dict[tuple[int, ...], _Follower] = {}
        super().__init__(checkpoint, inputs)

    def build(self) -> None:
        self.model.generation_config = self.checkpoint.greedy(self.steps)
        self._rules = None if self.rules is None else tensor_of(self.rules)
        self._all_steps = self.compiler.compiled(self._generator(self.settings))
        self._one_step = self.compiler.compiled(self._generator(self.checkpoint.greedy(1)))

    def _generator(self, settings: Any, *processors: _Processor) -> Callable[[Any], Any]:
        """Return a function that generates with these settings from what ``place`` returned."""
        model = self.model
        is_on_bare_ids = self.is_on_bare_ids
        has_rules = self._rules is not None
        if has_rules:
            processors = (self._apply_rules, *processors)
        # In a graph, ``generate`` raises unless it has two steps to take.
        is_single_step = settings.max_new_tokens == 1 and not self._is_eager and not has_rules
        generate = model.generate
        if self.checkpoint.model_type == "whisper":  # its own method has rules of its own
            generate = functools.partial(TFGenerationMixin.generate, model)

        def generator(placed: Any) -> Any:
            arguments = placed
            if is_on_bare_ids:
                arguments = {"input_ids": placed, "attention_mask": tf.ones_like(placed)}
            if is_single_step:
                return self._single_step(arguments, processors)
            mask = {name: arguments[name] for name in arguments.keys() & {"attention_mask"}}
            return generate(
                arguments[model.main_input_name],
                **mask,
                generation_config=settings,
                logits_processor=TFLogitsProcessorList(processors),
            )

        return generator

    def _single_step(self, arguments: dict[str, Any], processors: tuple[_Processor, ...]) -> Any:
        """Do what ``generate`` does for one new token."""
        # Audio comes with its decoder's start marks, and no token ids.
        ids = arguments["decoder_input_ids" if "decoder_input_ids" in arguments else "input_ids"]
        if self.checkpoint.kind == "encoder-decoder":
            ids = tf.ones_like(ids[:, :1]) * self.settings.decoder_start_token_id
            step_arguments = arguments | {"decoder_input_ids": ids}
        else:
            # This gives a padded row its positions.
            step_arguments = self.model.prepare_inputs_for_generation(
                ids, attention_mask=arguments["attention_mask"]
            )
        scores = self.model(**step_arguments | {"use_cache": True}).logits[:, -1]
        for processor in processors:
            scores = processor(ids, scores, ids.shape[1])
        return tf.concat([ids, tf.argmax(scores, -1, ids.dtype)[:, None]], axis=1)

    def _apply_rules(self, ids: Any, scores: Any, length: Any) -> Any:
        """Add this step's rule to its scores. The last rule holds for all later steps."""
        assert self._rules is not None
        rule = tf.gather(self._rules, tf.minimum(length, self._rules.shape[0]) - 1)
        return scores + tf.cast(rule, scores.dtype)

    def place(self, batch: Batch) -> Any:
        if self.is_on_bare_ids:
            return tensor_of(batch["input_ids"])
        return tensors_for(self._buckets.padded(batch))

    def prompt_length(self, placed: Any) -> int:
        return super().prompt_length({"input_ids": placed} if self.is_on_bare_ids else placed)

    def run(self, placed: Any) -> Any:
        return self._all_steps(placed)

    def first(self, placed: Any) -> Any:
        return self._one_step(placed)

    def read(self, returned: Any) -> Array:
        sequences: Array = returned.numpy()
        return sequences

    def follow(self, placed: Any, tokens: Array) -> Array:
        follower = self._followers.get(tokens.shape) or self._follower(*tokens.shape)
        # Eager mode has no trace to save, and the scores would count toward the timing's peak.
        if not self._is_eager:
            self._followers[tokens.shape] = follower
        follower.function(placed, tensor_of(tokens))
        scores: Array = follower.scores.numpy().swapaxes(0, 1)
        return scores

    def _follower(self, rows: int, steps: int) -> _Follower:
        vocab_size = self.checkpoint.architecture().vocab_size
        noted_scores = tf.Variable(tf.zeros((steps, rows, vocab_size)))

        def follow(placed: Any, tokens: Any) -> Any:
            prompt_length = self.prompt_length(placed)

            def note_and_force(ids: Any, scores: Any, length: Any) -> Any:
                step = length - prompt_length
                noted_scores.scatter_nd_update([[step]], [tf.cast(scores, tf.float32)])
                return tf.one_hot(tf.gather(tokens, step, axis=1), vocab_size, dtype=scores.dtype)

            return self._generator(self.checkpoint.greedy(steps), note_and_force)(placed)

        return _Follower(self.compiler.compiled(follow), noted_scores)

    def facts(self) -> dict[str, str]:
        facts = super().facts()
        if not self._is_eager and not self.is_on_bare_ids:
            facts["shapes"] = str(self._buckets)
        return facts

"""The three tasks in TensorFlow, each for one shape."""

import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tf_keras

from duelbench.worker import digest, seeded, training
from duelbench.worker.backend import Array, Outputs, Program
from duelbench.worker.checkpoint import COMPARED, Checkpoint, tensors_of


class TensorFlowProgram(Program):
    """Inputs are arguments and outputs are returned, or the graph could fold or prune them."""

    def __init__(self, model: Any, checkpoint: Checkpoint, ids: Array, new_tokens: int | None):
        self.model, self.checkpoint, self.job = model, checkpoint, checkpoint.job
        self.new_tokens = new_tokens
        self.ids = _tensor(ids)
        self.functions: list[Any] = []
        self.build(ids)

    def build(self, ids: Array) -> None:
        raise NotImplementedError

    def compiled(self, function: Callable[..., Any]) -> Any:
        if self.job.mode == "eager":
            return function
        self.functions.append(tf.function(function, jit_compile=self.job.mode == "xla"))
        return self.functions[-1]

    def compilations(self) -> int:
        return sum(function.experimental_get_tracing_count() for function in self.functions)

    def facts(self) -> dict[str, str]:
        if self.functions and not self.functions[0].experimental_get_tracing_count():
            raise RuntimeError("tf.function ran eagerly")
        has_cache = "persistent_cache_directory" in os.environ.get("TF_XLA_FLAGS", "")
        return {"compile_cache": "unknown" if has_cache and self.job.mode == "xla" else "none"}


class Forward(TensorFlowProgram):
    def build(self, ids: Array) -> None:
        model, inputs = self.model, self.checkpoint.inputs
        self.function = self.compiled(
            lambda ids: tensors_of(model(**inputs(ids), training=False), tf.Tensor)
        )

    def call(self) -> object:
        return self.function(self.ids)

    def outputs(self, ids: Array) -> Outputs:
        tensors = self.function(_tensor(ids))
        return {name: _array(tensors[name]) for name in COMPARED if name in tensors}


class Train(TensorFlowProgram):
    changes_weights = True
    compile_calls = 2  # a function that creates variables is traced twice

    def build(self, ids: Array) -> None:
        self.labels = _tensor(seeded.labels(ids, self.checkpoint.kind))
        self.optimizer = tf_keras.optimizers.AdamW(
            learning_rate=training.LEARNING_RATE,
            beta_1=training.BETAS[0],
            beta_2=training.BETAS[1],
            epsilon=training.EPSILON,
            weight_decay=training.WEIGHT_DECAY,
            jit_compile=False,  # the default would bring XLA into the other modes on a GPU
        )
        self.optimizer.build(self.model.trainable_variables)
        if self.job.dtype == "float16":
            self.optimizer = tf_keras.mixed_precision.LossScaleOptimizer(
                self.optimizer, initial_scale=training.LOSS_SCALE
            )
        self.step = self.compiled(self._step)

    def _loss(self, ids: Any, labels: Any, dropout: bool) -> Any:
        logits = self.model(**self.checkpoint.inputs(ids), training=dropout)[0]
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.cast(logits, tf.float32))
        return tf.reduce_mean(losses)

    def _step(self, ids: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = self._loss(ids, labels, dropout=True)
        # Dense, as in PyTorch: Keras applies an embedding's slices by another formula.
        updates = self.optimizer.compute_gradients(loss, self.model.trainable_variables, tape=tape)
        self.optimizer.apply_gradients(
            (tf.convert_to_tensor(gradient), variable)
            for gradient, variable in updates
            if gradient is not None
        )
        return loss

    def call(self) -> object:
        return self.step(self.ids, self.labels)

    def outputs(self, ids: Array) -> Outputs:
        labels = seeded.labels(ids, self.checkpoint.kind)
        return {"loss": _array(self.compiled(self._loss)(_tensor(ids), _tensor(labels), False))}


class Generate(TensorFlowProgram):
    def build(self, ids: Array) -> None:
        assert self.new_tokens is not None
        self.model.generation_config = self.checkpoint.greedy(self.new_tokens)
        self.whole, first = self._generator(self.new_tokens), self._generator(1)
        self.first_token = lambda: first(self.ids)

    def _generator(self, new_tokens: int) -> Any:
        model, settings = self.model, self.checkpoint.greedy(new_tokens)
        if new_tokens == 1 and self.job.mode != "eager":
            return self.compiled(lambda ids: self._first_step(ids, settings.decoder_start_token_id))
        return self.compiled(
            lambda ids: model.generate(
                ids, attention_mask=tf.ones_like(ids), generation_config=settings
            )
        )

    def _first_step(self, ids: Any, start_id: int) -> Any:
        """What ``generate`` does for one token; in a graph it raises unless there are two."""
        inputs, fed = {"input_ids": ids, "attention_mask": tf.ones_like(ids)}, ids
        if self.checkpoint.kind == "encoder-decoder":
            fed = inputs["decoder_input_ids"] = tf.fill((ids.shape[0], 1), start_id)
        logits = self.model(**inputs, use_cache=True).logits[:, -1:]
        return tf.concat([fed, tf.argmax(logits, -1, tf.int32)], axis=1)

    def call(self) -> object:
        return self.whole(self.ids)

    def outputs(self, ids: Array) -> Outputs:
        prompts = _tensor(ids)
        sequences = self.whole(prompts)
        steps = self.checkpoint.steps_in(sequences.shape[1], ids.shape[1], self.new_tokens)
        logits = (
            _array(self.model(**inputs, use_cache=False).logits[0, -steps:])
            for inputs in self.checkpoint.replays(prompts, sequences)
        )
        return digest.generation(sequences[:, -steps:].numpy(), logits)


def _tensor(ids: Array) -> Any:
    # The identity places it on the device, so that no timed call has to.
    return tf.identity(tf.constant(ids, tf.int32))


def _array(tensor: Any) -> Array:
    array: Array = tf.cast(tensor, tf.float32).numpy()
    return array

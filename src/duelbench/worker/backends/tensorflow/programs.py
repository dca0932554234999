"""The three tasks in TensorFlow, each for one shape."""

from typing import Any

import tensorflow as tf
import tf_keras
from transformers import TFLogitsProcessorList

from duelbench.catalog.heads import COMPARED
from duelbench.worker import digest, seeded
from duelbench.worker.backend import Array, Outputs, Program
from duelbench.worker.backends.tensorflow.model import as_in_pytorch
from duelbench.worker.backends.tf_runtime import Functions, array_of
from duelbench.worker.checkpoint import Checkpoint, tensors_of
from duelbench.worker.models import training


class TensorFlowProgram(Functions, Program):
    """Inputs are arguments and outputs are returned, or the graph could fold or prune them."""

    def __init__(self, model: Any, checkpoint: Checkpoint, ids: Array, new_tokens: int | None):
        self.model, self.checkpoint, self.job = model, checkpoint, checkpoint.job
        self.new_tokens = new_tokens
        self.ids = tensor_of(ids)
        self.functions = []
        self.build(ids)

    def build(self, ids: Array) -> None:
        raise NotImplementedError


class Forward(TensorFlowProgram):
    def build(self, ids: Array) -> None:
        model, inputs = self.model, self.checkpoint.inputs
        # The model's own kind of output, as in a user's function. A dict is 5% of a 3 ms call less.
        self.function = self.compiled(lambda ids: model(**inputs(ids), training=False))

    def call(self) -> object:
        return self.function(self.ids)

    def outputs(self, ids: Array) -> Outputs:
        tensors = tensors_of(self.function(tensor_of(ids)), tf.Tensor)
        return {name: array_of(tensors[name]) for name in COMPARED if name in tensors}


class Train(TensorFlowProgram):
    changes_weights = True
    compile_calls = 2  # a function that creates variables is traced twice

    def build(self, ids: Array) -> None:
        self.labels = tensor_of(seeded.labels(ids, self.checkpoint.kind))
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

    def _gradients(self, ids: Any, labels: Any, dropout: bool) -> tuple[Any, list[Any]]:
        with tf.GradientTape() as tape:
            loss = self._loss(ids, labels, dropout)
        found = self.optimizer.compute_gradients(loss, self.model.trainable_variables, tape=tape)
        # Dense, as in PyTorch: Keras applies an embedding's slices by another formula.
        return loss, [g if g is None else tf.convert_to_tensor(g) for g, _ in found]

    def _step(self, ids: Any, labels: Any) -> Any:
        loss, gradients = self._gradients(ids, labels, dropout=True)
        updates = zip(gradients, self.model.trainable_variables, strict=True)
        self.optimizer.apply_gradients(update for update in updates if update[0] is not None)
        return loss

    def call(self) -> object:
        return self.step(self.ids, self.labels)

    def outputs(self, ids: Array) -> Outputs:
        labels = seeded.labels(ids, self.checkpoint.kind)
        loss, gradients = self.compiled(self._gradients)(tensor_of(ids), tensor_of(labels), False)
        named = (
            as_in_pytorch(self.model, variable, array_of(gradient))
            for gradient, variable in zip(gradients, self.model.trainable_variables, strict=True)
            if gradient is not None
        )
        return {"loss": array_of(loss), "gradients": digest.gradients(named)}


class Generate(TensorFlowProgram):
    def build(self, ids: Array) -> None:
        assert self.new_tokens is not None
        self.model.generation_config = self.checkpoint.greedy(self.new_tokens)
        self.whole, first = self._generator(self.new_tokens), self._generator(1)
        self.first_token = lambda: first(self.ids)

    def _generator(self, new_tokens: int, *watchers: Any) -> Any:
        model, settings = self.model, self.checkpoint.greedy(new_tokens)
        if new_tokens == 1 and self.job.mode != "eager":
            return self.compiled(
                lambda ids: first_step(
                    model,
                    self.checkpoint,
                    {"input_ids": ids, "attention_mask": tf.ones_like(ids)},
                    *watchers,
                )
            )
        return self.compiled(
            lambda ids: model.generate(
                ids,
                attention_mask=tf.ones_like(ids),
                generation_config=settings,
                logits_processor=TFLogitsProcessorList(watchers),
            )
        )

    def call(self) -> object:
        return self.whole(self.ids)

    def outputs(self, ids: Array) -> Outputs:
        """The timed function's tokens, and the logits of a twin that is compiled as it is.

        A compiled ``generate`` returns no logits. So the twin notes them at each step, and is
        held to the same tokens, from which a near-tie could otherwise part it.
        """
        sequences = self.whole(prompts := tensor_of(ids))
        steps = self.checkpoint.steps_in(sequences.shape[1], ids.shape[1], self.new_tokens)
        tokens, width = sequences[:, -steps:], self.checkpoint.architecture().vocab_size
        noted = tf.Variable(tf.zeros((steps, len(ids), width)))

        def note(input_ids: Any, scores: Any, length: Any) -> Any:
            step = length - (sequences.shape[1] - steps)
            noted.scatter_nd_update([[step]], [tf.cast(scores, tf.float32)])
            return tf.one_hot(tf.gather(tokens, step, axis=1), width, dtype=scores.dtype)

        self._generator(steps, note)(prompts)
        return digest.generation(tokens.numpy(), noted.numpy().swapaxes(0, 1))


def first_step(model: Any, checkpoint: Checkpoint, arguments: Any, *watchers: Any) -> Any:
    """What ``generate`` does for one token; in a graph it raises unless there are two."""
    inputs, fed = dict(arguments), arguments.get("decoder_input_ids", arguments.get("input_ids"))
    if checkpoint.kind == "encoder-decoder":
        start_id = checkpoint.greedy(1).decoder_start_token_id
        fed = inputs["decoder_input_ids"] = tf.ones_like(fed[:, :1]) * start_id
    else:  # which gives a padded row its positions
        inputs = model.prepare_inputs_for_generation(fed, attention_mask=inputs["attention_mask"])
    logits = model(**inputs | {"use_cache": True}).logits[:, -1]
    for watcher in watchers:
        logits = watcher(fed, logits, fed.shape[1])
    return tf.concat([fed, tf.argmax(logits, -1, fed.dtype)[:, None]], axis=1)


def tensor_of(array: Array) -> Any:
    """On the device, so that no timed call has to copy it there. int32 would stay on the host."""
    return tf.identity(tf.constant(array, tf.float32 if array.dtype.kind == "f" else tf.int64))

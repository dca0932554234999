"""One pass for each batch in TensorFlow."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from safetensors.numpy import load_file

from duelbench.catalog.media import AUDIO
from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Outputs, Unsupported
from duelbench.worker.backends.tensorflow.programs import tensor_of
from duelbench.worker.backends.tf_runtime import XLA_MODES, Functions, array_of
from duelbench.worker.batched import Batch, arguments_in
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.inputs.buckets import Buckets
from duelbench.worker.models import archives
from duelbench.worker.models.heads import Step
from duelbench.worker.predicting import Predicting

_ACTIVATIONS = {
    "Identity": tf.identity, "Tanh": tf.tanh, "ReLU": tf.nn.relu, "GELU": tf.nn.gelu,
    "Sigmoid": tf.sigmoid,
}  # fmt: skip


def _pooled(mode: str, hidden: Any, mask: Any, first: int) -> Any:
    """``first`` is the first token that the mask keeps."""
    if mode == "cls":
        return hidden[:, first]
    if mode == "max":
        return tf.reduce_max(tf.where(mask == 0, hidden.dtype.min, hidden), axis=1)
    if mode == "lasttoken":
        is_last = tf.cumsum(mask, axis=1) == tf.reduce_sum(mask, axis=1, keepdims=True)
        mask *= tf.cast(is_last, mask.dtype)
    if mode == "weightedmean":
        mask *= tf.cumsum(mask, axis=1) + first
    count = tf.reduce_sum(mask, axis=1)
    count = tf.sqrt(count) if mode == "mean_sqrt_len_tokens" else count
    return tf.reduce_sum(hidden * mask, axis=1) / count


def _layer(step: Step, job: Job) -> Callable[[Any], Any]:
    if not step.weights:
        return lambda vectors: tf.math.l2_normalize(vectors, axis=1, epsilon=1e-24)
    stored = load_file(archives.safetensors_of(step.weights, job))
    weight, bias = stored["linear.weight"], stored.get("linear.bias")
    kernel, offset = (tf.cast(a, tf.float32) for a in (weight.T, 0.0 if bias is None else bias))
    return lambda vectors: _ACTIVATIONS[step.activation](vectors @ kernel + offset)


class Predict(Functions, Predicting):
    """A graph takes any shape. XLA compiles for each, so lengths are padded up to buckets."""

    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model, self.job, self.head, self.functions = model, checkpoint.job, checkpoint.head, []
        self._steps = [_layer(step, self.job) for step in self.head.steps]
        is_xla, varies = self.job.mode in XLA_MODES, inputs.is_data and checkpoint.has_lengths
        lengths = {a.shape[1] for batch in inputs.batches for a in arguments_in(batch).values()}
        if is_xla and varies and checkpoint.medium == AUDIO and lengths != {inputs.longest}:
            # A bucket's silence would change the answers of a model that takes no mask.
            raise Unsupported("XLA would compile for each clip's length; add padding=max_length")
        self._buckets = Buckets(checkpoint, inputs.longest if is_xla else None)
        self._is_dynamic = self.job.mode == "graph" and varies
        free = {
            name: tf.TensorSpec([None, None], tensor_of(array).dtype)
            for name, array in arguments_in(inputs.batches[0]).items()
        }
        self.function = self.compiled(self._predict, [free] if self._is_dynamic else None)
        Predicting.__init__(self, checkpoint, inputs)

    def _predict(self, arguments: dict[str, Any]) -> dict[str, Any]:
        found = self.model(**arguments, training=False)
        if not self.head.poolings:
            return {name: found[name] for name in self.head.outputs if name in found}
        # As Keras advises under mixed precision, the last layers are in float32.
        hidden = tf.cast(found["last_hidden_state"], tf.float32)
        mask = tf.cast(arguments["attention_mask"], tf.float32)[..., None]
        if first := self.head.unpooled_tokens:
            mask *= tf.cast(tf.cumsum(mask, axis=1) > first, tf.float32)
        pooled = [_pooled(mode, hidden, mask, first) for mode in self.head.poolings]
        vectors = tf.concat(pooled, axis=1)
        for step in self._steps:
            vectors = step(vectors)
        return {"embedding": vectors[:, : self.head.dimensions]}

    def place(self, batch: Batch) -> dict[str, Any]:
        return {name: tensor_of(array) for name, array in self._buckets.padded(batch).items()}

    def run(self, placed: Any) -> Any:
        return self.function(placed)

    def read(self, returned: Any) -> Outputs:
        return {name: array_of(tensor) for name, tensor in returned.items()}

    def facts(self) -> dict[str, str]:
        shapes = "dynamic" if self._is_dynamic else str(self._buckets)
        return super().facts() | ({} if self.job.mode == "eager" else {"shapes": shapes})

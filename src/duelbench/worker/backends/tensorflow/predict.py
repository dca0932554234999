"""``task=predict`` in TensorFlow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from duelbench.inputs import Inputs
from duelbench.worker.backend import Outputs
from duelbench.worker.backends.tensorflow.programs import array_of, facts_of, tensor_of
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.heads import Step
from duelbench.worker.predicting import Batch, Predicting, arguments_in

_ACTIVATIONS = {
    "Identity": tf.identity, "Tanh": tf.tanh, "ReLU": tf.nn.relu, "GELU": tf.nn.gelu,
    "Sigmoid": tf.sigmoid,
}  # fmt: skip
_SMALLEST_BUCKET = 16


def _pooled(mode: str, hidden: Any, mask: Any) -> Any:
    if mode == "cls":
        return hidden[:, 0]
    if mode == "max":
        return tf.reduce_max(tf.where(mask == 0, hidden.dtype.min, hidden), axis=1)
    if mode == "lasttoken":
        is_last = tf.cumsum(mask, axis=1) == tf.reduce_sum(mask, axis=1, keepdims=True)
        mask *= tf.cast(is_last, mask.dtype)
    if mode == "weightedmean":
        mask *= tf.cumsum(mask, axis=1)
    count = tf.reduce_sum(mask, axis=1)
    count = tf.sqrt(count) if mode == "mean_sqrt_len_tokens" else count
    return tf.reduce_sum(hidden * mask, axis=1) / count


def _layer(step: Step) -> Callable[[Any], Any]:
    if not step.weights:
        return lambda vectors: tf.math.l2_normalize(vectors, axis=1, epsilon=1e-24)
    weight, bias = step.arrays()
    kernel, offset = (tf.cast(a, tf.float32) for a in (weight.T, 0.0 if bias is None else bias))
    return lambda vectors: _ACTIVATIONS[step.activation](vectors @ kernel + offset)


class Predict(Predicting):
    """A graph takes any shape. XLA compiles for each, so lengths are padded up to buckets."""

    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model, self.job, self.head = model, checkpoint.job, checkpoint.head
        self._steps = [_layer(step) for step in self.head.steps]
        self._pad_id = checkpoint.architecture().pad_id or 0
        self._longest = inputs.longest if self.job.mode == "xla" else None
        self._buckets: set[int] = set()
        self._is_dynamic = self.job.mode == "graph" and inputs.is_data
        self.function: Any = self._predict
        if self.job.mode != "eager":
            free = dict.fromkeys(
                arguments_in(inputs.batches[0]), tf.TensorSpec([None, None], tf.int64)
            )
            self.function = tf.function(
                self._predict,
                input_signature=[free] if self._is_dynamic else None,
                jit_compile=self.job.mode == "xla",
            )
        super().__init__(checkpoint, inputs)

    def _predict(self, arguments: dict[str, Any]) -> tuple[Any, ...]:
        found = self.model(**arguments, training=False)
        if not self.head.poolings:
            return tuple(found[name] for name in self.head.outputs)
        # As Keras advises under mixed precision, the last layers are in float32.
        hidden = tf.cast(found["last_hidden_state"], tf.float32)
        mask = tf.cast(arguments["attention_mask"], tf.float32)[..., None]
        vectors = tf.concat([_pooled(mode, hidden, mask) for mode in self.head.poolings], axis=1)
        for step in self._steps:
            vectors = step(vectors)
        return (vectors,)

    def place(self, batch: Batch) -> dict[str, Any]:
        if self._longest:
            length = batch["input_ids"].shape[1]
            bucket = min(max(1 << (length - 1).bit_length(), _SMALLEST_BUCKET), self._longest)
            self._buckets.add(bucket)
            added, fillers = ((0, 0), (0, bucket - length)), {"input_ids": self._pad_id}
            batch = {
                name: np.pad(array, added, constant_values=fillers.get(name, 0))
                for name, array in batch.items()
            }
        return {name: tensor_of(array) for name, array in batch.items()}

    def run(self, placed: Any) -> Any:
        return self.function(placed)

    def read(self, returned: Any) -> Outputs:
        return dict(zip(self.head.outputs, map(array_of, returned), strict=True))

    def compilations(self) -> int:
        return 0 if self.job.mode == "eager" else self.function.experimental_get_tracing_count()

    def facts(self) -> dict[str, str]:
        if self.job.mode == "eager":
            return facts_of(self.job, [])
        buckets = self._buckets and f"buckets of {', '.join(map(str, sorted(self._buckets)))}"
        shapes = buckets or ("dynamic" if self._is_dynamic else "fixed")
        return facts_of(self.job, [self.function]) | {"shapes": shapes}

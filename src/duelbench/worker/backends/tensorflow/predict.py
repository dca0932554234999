"""``task=forward`` and ``task=predict`` in TensorFlow: one pass for each batch."""

import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from safetensors.numpy import load_file

from duelbench.catalog.media import AUDIO
from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Outputs, Unsupported
from duelbench.worker.backends.compiler import CompiledProgram
from duelbench.worker.backends.tensorflow.tensors import tensor_of, tensors_for
from duelbench.worker.backends.tf_runtime import XLA_MODES, TensorFlowCompiler, array_of
from duelbench.worker.batched import Batch, arguments_in
from duelbench.worker.checkpoint import Checkpoint, tensors_of
from duelbench.worker.inputs.buckets import Buckets
from duelbench.worker.models import archives
from duelbench.worker.models.heads import Step
from duelbench.worker.predicting import Predicting

#: By the names of PyTorch's classes.
_ACTIVATIONS = {
    "Identity": tf.identity,
    "Tanh": tf.tanh,
    "ReLU": tf.nn.relu,
    "GELU": tf.nn.gelu,
    "Sigmoid": tf.sigmoid,
}
#: TensorFlow bounds the squared norm. This is the square of PyTorch's bound on the norm.
_LEAST_SQUARED_NORM = 1e-24
#: A tokeniser may give these to a model that has no use for them, as DistilBERT's does under
#: transformers 5. PyTorch's model then ignores them, and TensorFlow's would raise.
_TOKEN_TYPES = "token_type_ids"


def _pooled(mode: str, hidden: Any, mask: Any, first_kept: int) -> Any:
    """Return one vector for each row, by one of sentence-transformers' pooling modes.

    ``first_kept`` is the first token that the mask keeps.
    """
    if mode == "cls":
        return hidden[:, first_kept]
    if mode == "max":
        return tf.reduce_max(tf.where(mask == 0, hidden.dtype.min, hidden), axis=1)
    weights = mask
    if mode == "lasttoken":
        is_last = tf.cumsum(mask, axis=1) == tf.reduce_sum(mask, axis=1, keepdims=True)
        weights = mask * tf.cast(is_last, mask.dtype)
    if mode == "weightedmean":
        weights = mask * (tf.cumsum(mask, axis=1) + first_kept)
    divisor = tf.reduce_sum(weights, axis=1)
    if mode == "mean_sqrt_len_tokens":
        divisor = tf.sqrt(divisor)
    return tf.reduce_sum(hidden * weights, axis=1) / divisor


def _layer_of(step: Step, job: Job) -> Callable[[Any], Any]:
    """Build one of the layers that follow an embedder's pooling."""
    if not step.weights:
        return lambda vectors: tf.math.l2_normalize(vectors, axis=1, epsilon=_LEAST_SQUARED_NORM)
    stored = load_file(archives.safetensors_of(step.weights, job))
    kernel = tf.cast(stored["linear.weight"].T, tf.float32)
    bias = tf.cast(stored.get("linear.bias", 0.0), tf.float32)
    return lambda vectors: _ACTIVATIONS[step.activation](vectors @ kernel + bias)


class Predict(CompiledProgram, Predicting):
    """A graph takes any shape. XLA compiles for each, so lengths are padded up to buckets.

    ``function`` takes a dict of tensors, or bare token ids as one tensor, without a mask.
    """

    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model = model
        self.job = checkpoint.job
        self.head = checkpoint.head
        compiler = TensorFlowCompiler(self.job)
        self.use(compiler)
        self._steps = [_layer_of(step, self.job) for step in self.head.steps]
        self._takes_bare_ids = not checkpoint.needs_batches(inputs)
        self._takes_token_types = _TOKEN_TYPES in inspect.signature(model.call).parameters

        is_xla = self.job.mode in XLA_MODES
        lengths_vary = inputs.is_data and checkpoint.has_lengths
        if is_xla and lengths_vary and checkpoint.medium == AUDIO:
            _refuse_unequal_clips(inputs)
        self._buckets = Buckets(checkpoint, inputs.longest if is_xla else None)
        self._is_dynamic = self.job.mode == "graph" and lengths_vary

        if self._takes_bare_ids:
            arguments_of = checkpoint.inputs
            # The model's own kind of output, as in a user's function. A dict would make a call of
            # 3 ms 5% quicker.
            self.function = compiler.compiled(
                lambda ids: model(**arguments_of(ids), training=False)
            )
        else:
            signature = [_of_any_shape(inputs.batches[0])] if self._is_dynamic else None
            self.function = compiler.compiled(self._predict, signature)
        super().__init__(checkpoint, inputs)

    def _predict(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if not self._takes_token_types:
            arguments = {name: ids for name, ids in arguments.items() if name != _TOKEN_TYPES}
        returned = self.model(**arguments, training=False)
        if not self.head.poolings:
            return {name: returned[name] for name in self.head.outputs if name in returned}
        # As Keras advises under mixed precision, the last layers are in float32.
        hidden = tf.cast(returned["last_hidden_state"], tf.float32)
        mask = tf.cast(arguments["attention_mask"], tf.float32)[..., None]
        first_kept = self.head.unpooled_tokens
        if first_kept:
            mask *= tf.cast(tf.cumsum(mask, axis=1) > first_kept, tf.float32)
        pooled = [_pooled(mode, hidden, mask, first_kept) for mode in self.head.poolings]
        vectors = tf.concat(pooled, axis=1)
        for step in self._steps:
            vectors = step(vectors)
        return {"embedding": vectors[:, : self.head.dimensions]}

    def place(self, batch: Batch) -> Any:
        if self._takes_bare_ids:
            return tensor_of(batch["input_ids"])
        return tensors_for(self._buckets.padded(batch))

    def run(self, placed: Any) -> Any:
        return self.function(placed)

    def read(self, returned: Any) -> Outputs:
        tensors = tensors_of(returned, tf.Tensor)
        return {name: array_of(tensors[name]) for name in self.head.outputs if name in tensors}

    def facts(self) -> dict[str, str]:
        facts = super().facts()
        if self.job.mode != "eager" and not self._takes_bare_ids:
            facts["shapes"] = "dynamic" if self._is_dynamic else str(self._buckets)
        return facts


def _refuse_unequal_clips(inputs: Inputs) -> None:
    """Refuse clips of several lengths.

    They get no buckets, whose silence would change the answers of a model that takes no mask.
    """
    lengths = {array.shape[1] for batch in inputs.batches for array in arguments_in(batch).values()}
    if lengths != {inputs.longest}:
        raise Unsupported("XLA would compile for each clip's length; add padding=max_length")


def _of_any_shape(batch: Batch) -> dict[str, Any]:
    """Return the signature of batches like this one, with any number of rows of any length."""
    return {
        name: tf.TensorSpec([None, None], tensor.dtype)
        for name, tensor in tensors_for(arguments_in(batch)).items()
    }

"""``task=train`` in TensorFlow."""

from typing import Any

import tensorflow as tf
import tf_keras

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array
from duelbench.worker.backends.compiler import CompiledProgram
from duelbench.worker.backends.tensorflow.model import as_in_pytorch
from duelbench.worker.backends.tensorflow.tensors import tensor_of
from duelbench.worker.backends.tf_runtime import TensorFlowCompiler, array_of
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models import training
from duelbench.worker.training import Gradients, Training

#: Token ids and their labels.
_Placed = tuple[Any, Any]


class Train(CompiledProgram, Training):
    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.use(TensorFlowCompiler(checkpoint.job))
        self.model = model
        self.checkpoint = checkpoint
        self.optimizer = tf_keras.optimizers.AdamW(
            learning_rate=training.LEARNING_RATE,
            beta_1=training.BETAS[0],
            beta_2=training.BETAS[1],
            epsilon=training.EPSILON,
            weight_decay=training.WEIGHT_DECAY,
            jit_compile=False,  # the default would bring XLA into the other modes on a GPU
        )
        self.optimizer.build(model.trainable_variables)
        if checkpoint.job.precision.needs_loss_scaling:
            self.optimizer = tf_keras.mixed_precision.LossScaleOptimizer(
                self.optimizer, initial_scale=training.LOSS_SCALE
            )
        self.step = self.compiler.compiled(self._step)
        super().__init__(checkpoint, inputs)

    def _loss(self, ids: Any, labels: Any, has_dropout: bool) -> Any:
        logits = self.model(**self.checkpoint.inputs(ids), training=has_dropout)[0]
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.cast(logits, tf.float32))
        return tf.reduce_mean(losses)

    def _loss_and_gradients(
        self, ids: Any, labels: Any, has_dropout: bool
    ) -> tuple[Any, list[Any]]:
        """Return the loss, and for each trainable variable its gradient, or None if it has none."""
        with tf.GradientTape() as tape:
            loss = self._loss(ids, labels, has_dropout)
        pairs = self.optimizer.compute_gradients(loss, self.model.trainable_variables, tape=tape)
        # Dense, as in PyTorch: Keras applies an embedding's slices by another formula.
        return loss, [
            None if gradient is None else tf.convert_to_tensor(gradient) for gradient, _ in pairs
        ]

    def _step(self, ids: Any, labels: Any) -> Any:
        loss, gradients = self._loss_and_gradients(ids, labels, has_dropout=True)
        updates = zip(gradients, self.model.trainable_variables, strict=True)
        self.optimizer.apply_gradients(
            (gradient, variable) for gradient, variable in updates if gradient is not None
        )
        return loss

    def place(self, batch: Batch) -> _Placed:
        return tensor_of(batch["input_ids"]), tensor_of(batch["labels"])

    def run(self, placed: _Placed) -> Any:
        return self.step(*placed)

    def read(self, returned: Any) -> Array:
        return array_of(returned)

    def differentiate(self, placed: _Placed) -> tuple[Any, Gradients]:
        function = self.compiler.compiled(self._loss_and_gradients)
        loss, gradients = function(*placed, has_dropout=False)
        named = (
            as_in_pytorch(self.model, variable, array_of(gradient))
            for gradient, variable in zip(gradients, self.model.trainable_variables, strict=True)
            if gradient is not None
        )
        return loss, named

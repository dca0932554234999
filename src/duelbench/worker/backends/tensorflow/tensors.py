"""A batch's arrays as the tensors that transformers' TensorFlow models are given."""

from typing import Any

import tensorflow as tf

from duelbench.worker.backend import Array
from duelbench.worker.batched import Batch


def tensor_of(array: Array) -> Any:
    """Return the array on the device, so that no timed call has to copy it there.

    Integers become int64, since TensorFlow would keep int32 on the host.
    """
    return tf.identity(tf.constant(array, tf.float32 if array.dtype.kind == "f" else tf.int64))


def tensors_for(batch: Batch) -> dict[str, Any]:
    return {name: tensor_of(array) for name, array in batch.items()}

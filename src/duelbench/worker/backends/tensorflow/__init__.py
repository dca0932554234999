"""TensorFlow: op by op, ``tf.function``, and both kinds of XLA."""

import os

from duelbench.worker.backends.hiding import hidden

# Without these, transformers imports every framework that is installed.
os.environ.update(USE_TORCH="0", USE_TF="1", USE_FLAX="0", TF_USE_LEGACY_KERAS="1")

with hidden("jax"):
    from duelbench.worker.models import versions

    versions.refuse_5_for_tensorflow()
    from duelbench.worker.backends.tensorflow.backend import TensorFlowBackend

__all__ = ["TensorFlowBackend"]

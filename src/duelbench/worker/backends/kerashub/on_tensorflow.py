"""KerasHub on TensorFlow: op by op, ``tf.function``, and both kinds of XLA."""

import os
from collections.abc import Callable
from typing import Any

from duelbench.worker.backends.compiler import Compiler
from duelbench.worker.backends.hiding import hidden
from duelbench.worker.backends.kerashub import FOR_CONFIGS_ONLY

os.environ.update(FOR_CONFIGS_ONLY, KERAS_BACKEND="tensorflow")

with hidden("jax", "tensorflow_text", "torch"):
    from duelbench.worker.backends import tf_runtime
    from duelbench.worker.backends.kerashub.backend import KerasHubBackend


class KerasBackend(KerasHubBackend, tf_runtime.TensorFlowRuntime):
    name = "keras"
    can_fork = True

    def load(self) -> None:
        super().load()
        self.check_card(self.model.weights[0].value)

    def new_compiler(self) -> Compiler:
        return tf_runtime.TensorFlowCompiler(self.job)

    def dtypes_in(self, function: Callable[[Any], Any], arrays: Any) -> list[str]:
        return tf_runtime.dtypes_in(function, tf_runtime.tensors_on_device(arrays))

    def facts(self) -> dict[str, str]:
        return super().facts() | tf_runtime.TensorFlowRuntime.facts(self)

"""KerasHub on JAX: ``jax.jit``, or op by op."""

import os
import re
from collections.abc import Callable
from typing import Any

from duelbench.protocol.job import Job
from duelbench.worker.backend import Call
from duelbench.worker.backends.compiler import Compiler
from duelbench.worker.backends.hiding import hidden
from duelbench.worker.backends.kerashub import FOR_CONFIGS_ONLY

os.environ.update(FOR_CONFIGS_ONLY, KERAS_BACKEND="jax")

with hidden("tensorflow", "tensorflow_text", "torch"):
    import jax
    import keras

    from duelbench.worker.backends.jax_runtime import JaxRuntime, compiled_programs
    from duelbench.worker.backends.kerashub.backend import KerasHubBackend

#: A matrix product in JAX's lowered code. The groups are the "b" of a bfloat, and the bits.
_PRODUCTS = re.compile(r"stablehlo\.(?:dot_general|convolution)\b.* : \(tensor<[\dx]*(b?)f(\d+)>")


def _jitted(function: Callable[..., Any], model: Any) -> tuple[Any, list[Any]]:
    """Return the function under ``jax.jit``, and the weights that it takes as its first argument.

    As constants, they would be compiled in.
    """
    variables = model.variables

    def pure(weights: list[Any], *arguments: Any) -> Any:
        with keras.StatelessScope(state_mapping=list(zip(variables, weights, strict=True))):
            return function(*arguments)

    return jax.jit(pure), [variable.value for variable in variables]


class _JaxCompiler(Compiler):
    """A call of JAX returns before its work is done, on the CPU too, so each function waits."""

    def __init__(self, job: Job, model: Any) -> None:
        self._job = job
        self._model = model

    def compiled(self, function: Callable[..., Any]) -> Any:
        if self._job.mode == "jit":
            jitted, weights = _jitted(function, self._model)
            return lambda *arguments: jax.block_until_ready(jitted(weights, *arguments))
        if self._job.task_kind.generates:  # or JAX would compile the loop, and anew for each call
            function = jax.disable_jit()(function)
        return lambda *arguments: jax.block_until_ready(function(*arguments))

    def to_device(self, arrays: Any) -> Any:
        return jax.block_until_ready(jax.device_put(arrays))

    def compilations(self) -> int:
        return len(compiled_programs)

    def facts(self, call: Call) -> dict[str, str]:
        if self._job.mode == "jit" and jax.config.jax_disable_jit:
            raise RuntimeError("jax.jit ran eagerly; unset JAX_DISABLE_JIT")
        if jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir:
            return {"compile_cache": "unknown"}
        return {"compile_cache": "none"}


class JaxBackend(KerasHubBackend, JaxRuntime):
    name = "jax"
    can_fork = True

    def load(self) -> None:
        super().load()
        jax.block_until_ready([variable.value for variable in self.model.variables])

    def new_compiler(self) -> Compiler:
        return _JaxCompiler(self.job, self.model)

    def dtypes_in(self, function: Callable[[Any], Any], arrays: Any) -> list[str]:
        jitted, weights = _jitted(function, self.model)
        products = _PRODUCTS.findall(jitted.lower(weights, arrays).as_text())
        return sorted({f"{prefix}float{bits}" for prefix, bits in products})

    def facts(self) -> dict[str, str]:
        return super().facts() | JaxRuntime.facts(self)

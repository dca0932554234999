"""KerasHub on JAX: ``jax.jit``, or op by op."""

import os
import re
from collections.abc import Callable
from typing import Any

from duelbench.protocol.job import Job
from duelbench.worker.backends.hiding import hidden
from duelbench.worker.backends.kerashub import FOR_CONFIGS_ONLY

os.environ.update(FOR_CONFIGS_ONLY, KERAS_BACKEND="jax")

with hidden("tensorflow", "tensorflow_text", "torch"):
    import jax
    import keras

    from duelbench.worker.backends.jax_runtime import JaxRuntime, compiled_programs
    from duelbench.worker.backends.kerashub.backend import KerasHubBackend
    from duelbench.worker.backends.kerashub.compiling import Compiling
    from duelbench.worker.backends.kerashub.forward import Forward
    from duelbench.worker.backends.kerashub.generate import Generate

_PRODUCTS = re.compile(r"stablehlo\.(?:dot_general|convolution)\b.* : \(tensor<[\dx]*(b?)f(\d+)>")


def _jitted(function: Callable[..., Any], model: Any) -> tuple[Any, list[Any]]:
    """Also the weights, which are its first argument. As constants they would be compiled in."""
    variables = model.variables

    def pure(values: list[Any], *arguments: Any) -> Any:
        with keras.StatelessScope(state_mapping=list(zip(variables, values, strict=True))):
            return function(*arguments)

    return jax.jit(pure), [variable.value for variable in variables]


class _Functions(Compiling):
    """A call of JAX returns before its work is done, on the CPU too, so each of these waits."""

    job: Job

    def compiled(self, function: Callable[..., Any]) -> Any:
        if self.job.mode == "jit":
            jitted, values = _jitted(function, self.model)
            self.functions.append(jitted)
            return lambda *arguments: jax.block_until_ready(jitted(values, *arguments))
        if self.job.task == "generate":  # or JAX would compile the loop, and anew for each call
            function = jax.disable_jit()(function)
        return lambda *arguments: jax.block_until_ready(function(*arguments))

    def placed_on_device(self, arrays: Any) -> Any:
        return jax.block_until_ready(jax.device_put(arrays))

    def compilations(self) -> int:
        return len(compiled_programs)

    def facts(self) -> dict[str, str]:
        if self.functions and jax.config.jax_disable_jit:
            raise RuntimeError("jax.jit ran eagerly; unset JAX_DISABLE_JIT")
        has_cache = jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir
        return super().facts() | {"compile_cache": "unknown" if has_cache else "none"}


class _Forward(_Functions, Forward):
    pass


class _Generate(_Functions, Generate):
    pass


class JaxBackend(KerasHubBackend, JaxRuntime):
    name, forward, generate = "jax", _Forward, _Generate
    can_fork = True

    def load(self) -> None:
        super().load()
        jax.block_until_ready([variable.value for variable in self.model.variables])

    def dtypes_in(self, function: Callable[[Any], Any], arrays: Any) -> list[str]:
        jitted, values = _jitted(function, self.model)
        found = _PRODUCTS.findall(jitted.lower(values, arrays).as_text())
        return sorted({f"{brain}float{bits}" for brain, bits in found})

    def facts(self) -> dict[str, str]:
        return super().facts() | JaxRuntime.facts(self)

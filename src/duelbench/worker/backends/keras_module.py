"""A user's own Keras model, on TensorFlow."""

import functools
import inspect
import math
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from duelbench.worker.backends.hiding import hidden

os.environ.update(KERAS_BACKEND="tensorflow", USE_TORCH="0", USE_TF="1", USE_FLAX="0")

with hidden("jax"):
    import tensorflow as tf

from duelbench.core.inputs import Inputs, without_asides
from duelbench.protocol.failures import OwnError
from duelbench.protocol.job import Job
from duelbench.worker.backend import Outputs, Program, Unsupported
from duelbench.worker.backends.compiler import CompiledProgram
from duelbench.worker.backends.tf_runtime import (
    TensorFlowCompiler,
    TensorFlowRuntime,
    array_of,
    dtypes_in,
    tensors_on_device,
)
from duelbench.worker.batched import Batch
from duelbench.worker.usercode.arguments import Signature
from duelbench.worker.usercode.backend import (
    ModuleBackend,
    ModuleProgram,
    check_has_outputs,
    in_its_dtype,
    wrong_kind,
)
from duelbench.worker.usercode.code import Code, seed_all, weights_digest
from duelbench.worker.usercode.outputs import tensors_in

#: TensorFlow imports Keras when it is first asked for, which a forked worker is to be spared.
_KERAS = tf.keras.Model
_ABOUT_DTYPES = re.compile("float16|half")


def _imported_kerases() -> dict[str, Any]:
    """Return Keras 3 and Keras 2 by their names, whichever have been imported."""
    return {name: sys.modules[name] for name in ("keras", "tf_keras") if name in sys.modules}


def _most_positional_inputs(parameters: Iterable[inspect.Parameter]) -> float:
    """Return how many positional arguments a ``call`` takes before Keras's own."""
    count = 0
    for parameter in parameters:
        if parameter.name == "training":
            break
        if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
            return math.inf
        if parameter.kind < inspect.Parameter.KEYWORD_ONLY:
            count += 1
    return count


def _outputs_in(returned: Any) -> dict[str, Any]:
    return tensors_in(returned, tf.is_tensor)


def _tensors_of(batch: Batch) -> dict[str, Any]:
    """Return the batch on the device. Under a mixed policy, layers convert floats themselves."""
    return {name: tensors_on_device(array) for name, array in without_asides(batch).items()}


class KerasModuleBackend(TensorFlowRuntime, ModuleBackend):
    can_fork = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.code = Code(job)
        self._code_facts: dict[str, str] = {}

    def load(self) -> None:
        with self.untimed():
            build = self.code.function(str(self.job.module))
            for keras in _imported_kerases().values():
                keras.mixed_precision.set_global_policy(self.policy)
        self.model = self.code.built(build)
        version_of_its_keras = {
            f"version.{name}": keras.__version__
            for name, keras in _imported_kerases().items()
            if isinstance(self.model, keras.layers.Layer)
        }
        if not version_of_its_keras:
            raise wrong_kind(self.job, self.model)
        with self.untimed():
            self._code_facts = self.code.facts() | version_of_its_keras
        self.is_loaded = bool(self.model.built)
        parameters = inspect.signature(self.model.call).parameters
        self._parameter_names = parameters.keys()
        self._most_positional = _most_positional_inputs(parameters.values())
        self.wait_for_card()

    def call_model(self, signature: Signature, tensors: dict[str, Any]) -> Any:
        """Call the model, with these tensors in their places among the arguments.

        A ``call`` that names the inputs gets them one by one. Any other gets them as one.
        """
        positional, named = signature.arguments_of(tensors)
        if named and not named.keys() <= self._parameter_names:
            positional = [named]
            named = {}
        elif len(positional) > self._most_positional:
            positional = [positional]
        elif positional and self._most_positional < math.inf:
            # Keras 3 takes what is no tensor only by its name, so all but the first get theirs.
            with_names = list(zip(self._parameter_names, positional, strict=False))
            named = dict(with_names[1:])
            positional = positional[:1]
        if named.pop("training", False):
            raise Unsupported("the model is called with training=False; leave training out")
        return self.model(*positional, **named, training=False)

    def observe(self, inputs: Inputs) -> dict[str, str]:
        """Return the model's own tags too, since this first call may be what makes its weights."""
        job = self.job
        tensors = _tensors_of(inputs.batches[0])
        seed_all(job.seed)
        with in_its_dtype(job, _ABOUT_DTYPES), self.code.running():
            call = functools.partial(self.call_model, Signature(inputs.batches[0]))
            returned = call(tensors)
        self.code.borrowing.check()
        self.notes = self.code.borrowing.notes
        check_has_outputs(job, _outputs_in(returned), returned)
        return self.facts() | {
            "weights_digest": weights_digest(map(array_of, self.model.weights)),
            "compute_dtype": self._compute_dtype_of(call, tensors),
        }

    def _compute_dtype_of(self, call: Callable[[Any], Any], tensors: dict[str, Any]) -> str:
        """Return the dtypes that the call multiplies in. Refuse layers that ignore the policy."""
        job = self.job
        if job.precision.is_full:
            return str(self.model.compute_dtype)
        dtypes = dtypes_in(lambda arguments: _outputs_in(call(arguments)), tensors)
        if dtypes and job.precision.float_dtype not in dtypes:
            raise Unsupported(
                f"no {job.dtype}: the layers of {job.module} have a dtype of their own, "
                f"and multiply in {dtypes[0]}"
            )
        return "+".join(dtypes)

    def prepare_inputs(self, inputs: Inputs) -> Program:
        return _Call(self, inputs)

    def release(self) -> None:
        self.code.borrowing.check()  # a timed call may have been the first to load a library
        super().release()

    def is_as_loaded(self) -> bool:
        """Return False if a first call made the weights, since they may fit only its shape."""
        return self.is_loaded

    def facts(self) -> dict[str, str]:
        if not self.model.built:  # Keras 2 raises when it is asked for weights that it lacks
            return dict(self._code_facts)
        return super().facts() | self._code_facts

    def explain(self, error: Exception) -> Exception:
        cause = error.__cause__ if isinstance(error, OwnError) else error
        if isinstance(cause, Exception):
            explained = super().explain(cause)
            if explained is not cause:
                return explained
        return self.code.blamed(error) if self.job.mode == "eager" else error


class _Call(CompiledProgram, ModuleProgram):
    def __init__(self, backend: KerasModuleBackend, inputs: Inputs) -> None:
        self.use(TensorFlowCompiler(backend.job))
        self._backend = backend
        self._graph = self.compiler.compiled(self._function_for(inputs.batches[0]))
        super().__init__(backend.job, inputs)

    def _function_for(self, batch: Batch) -> Callable[..., Any]:
        """Return the model as a function of the batch's tensors.

        Its outputs are flat, since a graph can return no dataclass.
        """
        signature = Signature(batch)

        def call(*tensors: Any) -> Any:
            by_name = dict(zip(signature.names, tensors, strict=True))
            return _outputs_in(self._backend.call_model(signature, by_name))

        return call

    def place(self, batch: Batch) -> Callable[[], Any]:
        """Return the call. Only an eager one can take other plain values than the timed ones."""
        function = self._function_for(batch) if self.job.mode == "eager" else self._graph
        return functools.partial(function, *_tensors_of(batch).values())

    def run(self, placed: Callable[[], Any]) -> Any:
        return placed()

    def read(self, returned: Any) -> Outputs:
        return {name: array_of(tensor) for name, tensor in returned.items()}

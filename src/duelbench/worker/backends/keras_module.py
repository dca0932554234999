"""A user's own Keras model, on TensorFlow."""

import functools
import inspect
import itertools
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
from duelbench.worker.backends.tf_runtime import Functions, TensorFlowRuntime, array_of, dtypes_in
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


def _kerases() -> dict[str, Any]:
    """Keras 3 and Keras 2, whichever have been imported."""
    return {name: sys.modules[name] for name in ("keras", "tf_keras") if name in sys.modules}


def _places_for_inputs(parameters: Iterable[inspect.Parameter]) -> float:
    """How many positional arguments a ``call`` takes before Keras's own."""
    kinds = [one.kind for one in itertools.takewhile(lambda p: p.name != "training", parameters)]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return math.inf
    return sum(kind < inspect.Parameter.KEYWORD_ONLY for kind in kinds)


def _outputs_in(returned: Any) -> dict[str, Any]:
    return tensors_in(returned, tf.is_tensor)


def _tensors_of(batch: Batch) -> dict[str, Any]:
    """On the device. Under a mixed policy, the layers convert floats themselves."""
    return {name: tf.identity(tf.constant(array)) for name, array in without_asides(batch).items()}


class KerasModuleBackend(TensorFlowRuntime, ModuleBackend):
    can_fork = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.code = Code(job)
        self._facts: dict[str, str] = {}

    def load(self) -> None:
        with self.untimed():
            build = self.code.function(str(self.job.module))
            for keras in _kerases().values():
                keras.mixed_precision.set_global_policy(self.policy)
        self.model = self.code.built(build)
        homes = [(n, k) for n, k in _kerases().items() if isinstance(self.model, k.layers.Layer)]
        if not homes:
            raise wrong_kind(self.job, self.model)
        with self.untimed():
            self._facts = self.code.facts() | {f"version.{n}": k.__version__ for n, k in homes}
        self.is_loaded = bool(self.model.built)
        takes = inspect.signature(self.model.call).parameters
        self._takes, self._places = takes.keys(), _places_for_inputs(takes.values())
        self.wait_for_card()

    def call_model(self, signature: Signature, tensors: dict[str, Any]) -> Any:
        """A ``call`` that names the inputs gets them one by one. Any other gets them as one."""
        positional, named = signature.arguments_of(tensors)
        if named and not named.keys() <= self._takes:
            positional, named = [named], {}
        elif len(positional) > self._places:
            positional = [positional]
        elif positional and self._places < math.inf:
            # Keras 3 takes what is no tensor only by its name.
            named = dict(list(zip(self._takes, positional, strict=False))[1:])
            positional = positional[:1]
        if named.pop("training", False):
            raise Unsupported("the model is called with training=False; leave training out")
        return self.model(*positional, **named, training=False)

    def observe(self, inputs: Inputs) -> dict[str, str]:
        """The first call may be what makes the weights."""
        job, tensors = self.job, _tensors_of(inputs.batches[0])
        seed_all(job.seed)
        with in_its_dtype(job, _ABOUT_DTYPES), self.code.running():
            call = functools.partial(self.call_model, Signature(inputs.batches[0]))
            returned = call(tensors)
        self.code.borrowing.check()
        self.notes = self.code.borrowing.notes
        check_has_outputs(job, _outputs_in(returned), returned)
        facts = {"weights_digest": weights_digest(map(array_of, self.model.weights))}
        if job.dtype != "float32":
            dtypes = dtypes_in(lambda given: _outputs_in(call(given)), tensors)
            if dtypes and job.dtype not in dtypes:
                raise Unsupported(
                    f"no {job.dtype}: the layers of {job.module} have a dtype of their own, "
                    f"and multiply in {dtypes[0]}"
                )
            facts["compute_dtype"] = "+".join(dtypes)
        return {"compute_dtype": str(self.model.compute_dtype)} | self.facts() | facts

    def prepare_inputs(self, inputs: Inputs) -> Program:
        return _Call(self, inputs)

    def release(self) -> None:
        self.code.borrowing.check()  # a timed call may have been the first to load a library
        super().release()

    def is_as_loaded(self) -> bool:
        """Weights that a first call made may fit only its shape."""
        return self.is_loaded

    def facts(self) -> dict[str, str]:
        """Keras 2 raises when it is asked for weights that it has yet to make."""
        return (super().facts() if self.model.built else {}) | self._facts

    def explain(self, error: Exception) -> Exception:
        cause = error.__cause__ if isinstance(error, OwnError) else error
        if isinstance(cause, Exception) and (known := super().explain(cause)) is not cause:
            return known
        return self.code.blamed(error) if self.job.mode == "eager" else error


class _Call(Functions, ModuleProgram):
    def __init__(self, backend: KerasModuleBackend, inputs: Inputs) -> None:
        self.job, self.functions, self._backend = backend.job, [], backend
        self._graph = self.compiled(self._function_for(inputs.batches[0]))
        ModuleProgram.__init__(self, backend.job, inputs)

    def _function_for(self, batch: Batch) -> Callable[..., Any]:
        signature = Signature(batch)

        def call(*tensors: Any) -> Any:
            """Flat, since a graph can return no dataclass."""
            by_name = dict(zip(signature.names, tensors, strict=True))
            return _outputs_in(self._backend.call_model(signature, by_name))

        return call

    def place(self, batch: Batch) -> Callable[[], Any]:
        """Return the call. Only an eager one can take other plain values than the timed ones."""
        function = self._function_for(batch) if self.job.mode == "eager" else self._graph
        return functools.partial(function, *_tensors_of(batch).values())

    def run(self, placed: Any) -> Any:
        return placed()

    def read(self, returned: Any) -> Outputs:
        return {name: array_of(tensor) for name, tensor in returned.items()}

"""What the backends of a user's module have in common, in any framework."""

import contextlib
import re
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from duelbench.core.inputs import Inputs
from duelbench.protocol.failures import OwnError
from duelbench.protocol.job import Job
from duelbench.worker.backend import Architecture, Array, Backend, Outputs, Program, Unsupported
from duelbench.worker.batched import Batch, Batched
from duelbench.worker.usercode.arguments import layout_of, plain_values_of
from duelbench.worker.usercode.code import seed_all

#: What a model is, and how to run it, by the package that its class comes from.
_CURES = {
    "torch": "a PyTorch module; use framework=torch",
    "keras": "a Keras model; use framework=tf",
    "tf_keras": "a Keras model; use framework=tf",
}


class ModuleProgram(Batched):
    """One call of a user's module. A subclass supplies ``place``, ``run`` and ``read``."""

    def __init__(self, job: Job, inputs: Inputs) -> None:
        self.job = job
        self._layout = layout_of(inputs.batches[0])
        self._timed_plain_values = plain_values_of(inputs.batches[0])
        super().__init__(inputs)

    @abstractmethod
    def read(self, returned: Any) -> Outputs:
        """Return every tensor that ``run`` returned, by its path."""

    def arguments_for(self, batch: Batch) -> Batch:
        """Return the whole batch, with the outline that a ``Signature`` is read from."""
        return batch

    def outputs(self, ids: Array) -> Outputs:
        raise NotImplementedError("a module takes no bare token ids")

    def outputs_for(self, inputs: Inputs) -> Outputs:
        batch = inputs.batches[0]
        if self.job.mode != "eager":
            self._refuse_other_plain_values(plain_values_of(batch))
        seed_all(self.job.seed)  # for a model that samples
        outputs = self.read(self.run(self.place(batch)))
        # Minus infinity is how a choice is ruled out, and no error could be computed with it.
        return {name: np.where(array == -np.inf, 0, array) for name, array in outputs.items()}

    def _refuse_other_plain_values(self, checked_values: dict[str, str]) -> None:
        """Refuse arguments that are no tensors and yet vary, since a graph makes them constants."""
        for name in self._timed_plain_values | checked_values:
            timed = self._timed_plain_values.get(name, "absent")
            checked = checked_values.get(name, "absent")
            if timed != checked:
                raise Unsupported(
                    f"{name} is {timed} for one seed and {checked} for the next, but a graph holds "
                    f"it as a constant; have {self.job.inputs} return it as a tensor"
                )

    def facts(self) -> dict[str, str]:
        return {"input_shapes": self._layout}


class ModuleBackend(Backend):
    def architecture(self) -> Architecture:
        """Return an empty description, since nothing is known of a module before it is built."""
        return Architecture(vocab_size=0, width=0)

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        raise NotImplementedError("a module takes no bare token ids")


@contextlib.contextmanager
def in_its_dtype(job: Job, signs: re.Pattern[str]) -> Iterator[None]:
    """Turn an error of the user's code that has these signs into a limit of the job's dtype.

    In float32 it stays an error.
    """
    try:
        yield
    except OwnError as error:
        if not job.precision.is_full and signs.search(str(error.__cause__)):
            raise Unsupported(f"its code cannot run in {job.dtype}: {error}") from error
        raise


def wrong_kind(job: Job, model: Any) -> Exception:
    """Return the error to raise where ``module`` returned what this backend cannot run."""
    packages = [ancestor.__module__.partition(".")[0] for ancestor in type(model).__mro__]
    cures = [_CURES[package] for package in packages if package in _CURES]
    is_a_model = hasattr(model, "parameters") or hasattr(model, "weights")
    if cures and is_a_model:
        return Unsupported(f"{job.module} returns {cures[0]}")
    kind = type(model).__name__
    return OwnError(
        f"{job.module} returned the type {kind}. Return a PyTorch module or a Keras model."
    )


def check_has_outputs(job: Job, tensors: dict[str, Any], returned: Any) -> None:
    """Raise if no tensors were found in what the model returned."""
    if not tensors:
        raise OwnError(
            f"the model from {job.module} returned a {type(returned).__name__} without a tensor. "
            "Return tensors, alone or in tuples, dicts or dataclasses."
        )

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
from duelbench.worker.batched import Batch
from duelbench.worker.usercode.arguments import layout_of, plain_values_of
from duelbench.worker.usercode.code import seed_all

_CURES = {
    "torch": "a PyTorch module; use framework=torch",
    "keras": "a Keras model; use framework=tf",
}


class ModuleProgram(Program):
    """A subclass makes itself ready for ``place``, and then calls this constructor."""

    def __init__(self, job: Job, inputs: Inputs) -> None:
        self.job, self._layout = job, layout_of(inputs.batches[0])
        self._plain_values = plain_values_of(inputs.batches[0])
        self._placed = self.place(inputs.batches[0])

    @abstractmethod
    def place(self, batch: Batch) -> Any:
        """The batch as ``run`` takes it, on the device. Not timed."""

    @abstractmethod
    def run(self, placed: Any) -> Any:
        """The work that is timed."""

    @abstractmethod
    def read(self, returned: Any) -> Outputs: ...

    def call(self) -> object:
        return self.run(self._placed)

    def outputs(self, ids: Array) -> Outputs:
        raise NotImplementedError("a module takes no bare token ids")

    def outputs_for(self, inputs: Inputs) -> Outputs:
        if self.job.mode != "eager":
            self._refuse_other_values(plain_values_of(inputs.batches[0]))
        seed_all(self.job.seed)  # for a model that samples
        found = self.read(self.run(self.place(inputs.batches[0])))
        # Minus infinity is how a choice is ruled out, and no error could be computed with it.
        return {name: np.where(array == -np.inf, 0, array) for name, array in found.items()}

    def _refuse_other_values(self, others: dict[str, str]) -> None:
        """A graph holds the arguments that are no tensors as constants."""
        for name in self._plain_values | others:
            one, other = (side.get(name, "absent") for side in (self._plain_values, others))
            if one != other:
                raise Unsupported(
                    f"{name} is {one} for one seed and {other} for the next, but a graph holds "
                    f"it as a constant; have {self.job.inputs} return it as a tensor"
                )

    def facts(self) -> dict[str, str]:
        return {"input_shapes": self._layout}


class ModuleBackend(Backend):
    def architecture(self) -> Architecture:
        """Nothing is known before it is built."""
        return Architecture(vocab_size=0, width=0)

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        raise NotImplementedError("a module takes no bare token ids")


@contextlib.contextmanager
def in_its_dtype(job: Job, signs: re.Pattern[str]) -> Iterator[None]:
    """Below float32, an error of the user's code that has these signs is a limit, and no fault."""
    try:
        yield
    except OwnError as error:
        if job.dtype != "float32" and signs.search(str(error.__cause__)):
            raise Unsupported(f"its code cannot run in {job.dtype}: {error}") from error
        raise


def wrong_kind(job: Job, model: Any) -> Exception:
    """For what ``module`` returned, where this backend cannot run it."""
    homes = (kind.__module__.partition(".")[0].removeprefix("tf_") for kind in type(model).__mro__)
    if hasattr(model, "parameters") or hasattr(model, "weights"):
        for cure in filter(None, map(_CURES.get, homes)):
            return Unsupported(f"{job.module} returns {cure}")
    kind = type(model).__name__
    return OwnError(
        f"{job.module} returned the type {kind}. Return a PyTorch module or a Keras model."
    )


def check_has_outputs(job: Job, tensors: dict[str, Any], returned: Any) -> None:
    if not tensors:
        raise OwnError(
            f"the model from {job.module} returned a {type(returned).__name__} without a tensor. "
            "Return tensors, alone or in tuples, dicts or dataclasses."
        )

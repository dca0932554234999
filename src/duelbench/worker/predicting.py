"""What ``task=predict`` is in every framework: batches of any shape, one call for each."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from duelbench.inputs import SCORED, Inputs
from duelbench.worker.answers import ANSWERS
from duelbench.worker.backend import Array, Outputs, Program

if TYPE_CHECKING:  # or every worker would import transformers
    from duelbench.worker.checkpoint import Checkpoint

Batch = Mapping[str, Array]


class Predicting(Program):
    """A subclass makes itself ready for ``place``, and then calls this constructor."""

    def __init__(self, checkpoint: "Checkpoint", inputs: Inputs) -> None:
        self._head, self._classes = checkpoint.head, checkpoint.classes
        self.batch_calls: Sequence[Callable[[], object]] = [
            functools.partial(self.run, self.place(arguments_in(batch))) for batch in inputs.batches
        ]

    @abstractmethod
    def place(self, batch: Batch) -> Any:
        """The batch as ``run`` takes it, on the device. Not timed."""

    @abstractmethod
    def run(self, placed: Any) -> Any:
        """The work that is timed."""

    @abstractmethod
    def read(self, returned: Any) -> Outputs:
        """The head's outputs, from what ``run`` returned."""

    def call(self) -> None:
        for call in self.batch_calls:
            call()

    def outputs(self, ids: Array) -> Outputs:
        return self.outputs_for(Inputs(({"input_ids": ids},), len(ids)))

    def _outputs_of(self, batch: Batch) -> Outputs:
        found = self.read(self.run(self.place(arguments_in(batch))))
        if not self._head.is_per_token:
            return found
        length = batch["input_ids"].shape[1]  # which a bucket may have added to
        return {name: array[:, :length] for name, array in found.items()}

    def outputs_for(self, inputs: Inputs) -> Outputs:
        """Of all batches together, since one row's only score may be too near 0 to compare."""
        parts: dict[str, list[Array]] = {name: [] for name in self._head.outputs}
        for batch in inputs.batches:
            counts = batch.get(SCORED, ...) if self._head.is_per_token else ...
            for name, array in self._outputs_of(batch).items():
                parts[name].append(array[counts].reshape(-1))
        return {name: np.concatenate(arrays) for name, arrays in parts.items()}

    def answers(self, batch: Batch) -> list[Any] | None:
        """One for each row, or None if an output is not a number."""
        found, answers = self._outputs_of(batch), []
        if any(np.isnan(array).any() or np.isposinf(array).any() for array in found.values()):
            return None
        for number in range(len(next(iter(found.values())))):
            row = {name: array[number] for name, array in found.items()}
            places = np.flatnonzero(batch[SCORED][number] if SCORED in batch else [])
            answers.append(ANSWERS[self._head.kind](row, places, self._classes))
        return answers


def arguments_in(batch: Batch) -> Batch:
    """What the model is given. Random ids get the mask that a tokeniser would give them."""
    arguments = {name: array for name, array in batch.items() if name != SCORED}
    arguments.setdefault("attention_mask", np.ones_like(batch["input_ids"]))
    return arguments

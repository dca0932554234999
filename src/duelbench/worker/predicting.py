"""One pass through a model for each batch, and the answers in its outputs."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from duelbench.inputs import SCORED, Inputs
from duelbench.worker.answers import ANSWERS
from duelbench.worker.backend import Array, Outputs
from duelbench.worker.batched import Batch, Batched, are_numbers, arguments_in
from duelbench.worker.checkpoint import Checkpoint


class Predicting(Batched):
    def __init__(self, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self._head, self._classes = checkpoint.head, checkpoint.classes
        super().__init__(inputs)

    @abstractmethod
    def read(self, returned: Any) -> Outputs:
        """The head's outputs, from what ``run`` returned."""

    def _outputs_of(self, batch: Batch) -> Outputs:
        found = self.read(self.run(self.place(arguments_in(batch))))
        if not self._head.is_per_token:
            return found
        length = batch["input_ids"].shape[1]  # which a bucket may have added to
        return {name: array[:, :length] for name, array in found.items()}

    def outputs_for(self, inputs: Inputs) -> Outputs:
        parts: dict[str, list[Array]] = {}
        for batch in inputs.batches:
            counts = batch.get(SCORED, ...) if self._head.is_per_token else ...
            for name, array in self._outputs_of(batch).items():
                parts.setdefault(name, []).append(array[counts].reshape(-1))
        return {name: np.concatenate(arrays) for name, arrays in parts.items()}

    def answers(self, batch: Batch, given: Sequence[Any] | None) -> list[Any] | None:
        found, answers = self._outputs_of(batch), []
        if not are_numbers(*found.values()):
            return None
        for number in range(len(next(iter(found.values())))):
            row = {name: array[number] for name, array in found.items()}
            places = np.flatnonzero(batch[SCORED][number] if SCORED in batch else [])
            answers.append(ANSWERS[self._head.kind](row, places, self._classes))
        return answers

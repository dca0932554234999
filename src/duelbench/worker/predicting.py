"""One pass through a model for each batch, and the answers in its outputs."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from duelbench.core.inputs import UNPADDED, Inputs, stacked
from duelbench.portable.rows import SCORED, Decoding, Row, rows_in
from duelbench.worker.backend import Array, Outputs
from duelbench.worker.batched import Batch, Batched, are_numbers, arguments_in, parts_of
from duelbench.worker.checkpoint import Checkpoint


class Predicting(Batched):
    def __init__(self, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self._kind = checkpoint.head.kind
        self._decoding = Decoding(checkpoint.classes, checkpoint.head.activation)
        super().__init__(inputs)

    @abstractmethod
    def read(self, returned: Any) -> Outputs:
        """The head's outputs, from what ``run`` returned."""

    def _outputs_of(self, batch: Batch) -> Outputs:
        if UNPADDED in batch:
            return self._outputs_by_length(batch)
        found = self.read(self.run(self.place(arguments_in(batch))))
        if not self._kind.is_per_token:
            return found
        length = batch["input_ids"].shape[1]  # which a bucket may have added to
        return {name: array[:, :length] for name, array in found.items()}

    def _outputs_by_length(self, batch: Batch) -> Outputs:
        by_line: dict[int, Outputs] = {}
        for lines, part in parts_of(batch):
            found = self._outputs_of(part)
            for place, line in enumerate(lines):  # copied, since an engine may reuse its buffers
                by_line[line] = {name: array[place].copy() for name, array in found.items()}
        return {n: stacked([by_line[line][n] for line in sorted(by_line)]) for n in by_line[0]}

    def outputs_for(self, inputs: Inputs) -> Outputs:
        parts: dict[str, list[Array]] = {}
        for batch in inputs.batches:
            for name, array in self._outputs_of(batch).items():
                parts.setdefault(name, []).append(array[batch.get(SCORED, ...)].reshape(-1))
        return {name: np.concatenate(arrays) for name, arrays in parts.items()}

    def _rows_of(self, batch: Batch) -> list[Row] | None:
        found = self._outputs_of(batch)
        return rows_in(batch, found) if are_numbers(*found.values()) else None

    def answers(self, batch: Batch, given: Sequence[Any] | None) -> list[Any] | None:
        rows = self._rows_of(batch)
        return rows and [self._kind.code.decide(row, self._decoding) for row in rows]

    def printed(self, batch: Batch, labels: Sequence[str]) -> list[Any] | None:
        """Return each row's answer as ``predict.py`` prints it, or None if one is no number."""
        rows, decoding = self._rows_of(batch), self._decoding._replace(labels=labels)
        return rows and [self._kind.code.answer(row, decoding) for row in rows]

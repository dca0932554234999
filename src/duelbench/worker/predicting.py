"""``task=forward`` and ``task=predict``: one pass through a model for each batch."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from duelbench.core.inputs import UNPADDED, Inputs, stacked
from duelbench.portable.rows import SCORED, Decoding, Row, rows_in
from duelbench.worker.backend import Array, Outputs
from duelbench.worker.batched import Batch, Batched, are_numbers, parts_of
from duelbench.worker.checkpoint import Checkpoint


class Predicting(Batched):
    """A subclass supplies ``place``, ``run`` and ``read``. Checks and answers follow from them."""

    def __init__(self, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self._head_kind = checkpoint.head.kind
        self._decoding = Decoding(checkpoint.classes, checkpoint.head.activation)
        self._is_on_bare_ids = not checkpoint.needs_batches(inputs)
        super().__init__(inputs)

    @abstractmethod
    def read(self, returned: Any) -> Outputs:
        """Return the head's outputs by their names, from what ``run`` returned."""

    def outputs(self, ids: Array) -> Outputs:
        outputs = self._outputs_of({"input_ids": ids})
        return {name: array for name, array in outputs.items() if name in self._head_kind.outputs}

    def outputs_for(self, inputs: Inputs) -> Outputs:
        """Return the outputs of all batches together, flattened. Bare ids keep their shapes.

        Batch by batch, one row's only score could be too near 0 to compare.
        """
        if self._is_on_bare_ids:
            return super().outputs_for(inputs)
        pieces: dict[str, list[Array]] = {}
        for batch in inputs.batches:
            for name, array in self._outputs_of(batch).items():
                scored = array[batch[SCORED]] if SCORED in batch else array
                pieces.setdefault(name, []).append(scored.reshape(-1))
        return {name: np.concatenate(arrays) for name, arrays in pieces.items()}

    def answers(self, batch: Batch, given: Sequence[Any] | None) -> list[Any] | None:
        rows = self._rows_of(batch)
        if rows is None:
            return None
        return [self._head_kind.code.decide(row, self._decoding) for row in rows]

    def printed(self, batch: Batch, labels: Sequence[str]) -> list[Any] | None:
        rows = self._rows_of(batch)
        if rows is None:
            return None
        decoding = self._decoding._replace(labels=labels)
        return [self._head_kind.code.answer(row, decoding) for row in rows]

    def _rows_of(self, batch: Batch) -> list[Row] | None:
        """Return each row's inputs and outputs, or None if an output is not a number."""
        outputs = self._outputs_of(batch)
        return rows_in(batch, outputs) if are_numbers(*outputs.values()) else None

    def _outputs_of(self, batch: Batch) -> Outputs:
        """Run one batch through the timed code, and return its outputs."""
        if UNPADDED in batch:
            return self._outputs_of_unpadded_clips(batch)
        outputs = self.read(self.run(self.place(self.arguments_for(batch))))
        if not self._head_kind.is_per_token:
            return outputs
        length = batch["input_ids"].shape[1]  # ``place`` may have padded it up to a bucket
        return {name: array[:, :length] for name, array in outputs.items()}

    def _outputs_of_unpadded_clips(self, batch: Batch) -> Outputs:
        """Run the clips of each length apart, and put their outputs back in the batch's order."""
        by_line: dict[int, Outputs] = {}
        for part in parts_of(batch):
            outputs = self._outputs_of(part.batch)
            for place, line in enumerate(part.lines):
                # Copied, since an engine may reuse its buffers for the next part.
                by_line[line] = {name: array[place].copy() for name, array in outputs.items()}
        in_order = [by_line[line] for line in sorted(by_line)]
        return {name: stacked([outputs[name] for outputs in in_order]) for name in in_order[0]}

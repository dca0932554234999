"""Pad texts further, to a few lengths, for code that is compiled for each shape."""

import numpy as np

from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint

_SMALLEST = 16


class Buckets:
    """Without ``longest``, or for anything but token ids, batches stay as they are."""

    def __init__(self, checkpoint: Checkpoint, longest: int | None) -> None:
        self._longest, self._is_left = longest, checkpoint.pads_on_the_left
        self._fillers = {"input_ids": checkpoint.architecture().pad_id or 0}
        self._used: set[int] = set()

    def padded(self, batch: Batch) -> Batch:
        if not self._longest or "input_ids" not in batch:
            return batch
        length = batch["input_ids"].shape[1]
        bucket = min(max(1 << (length - 1).bit_length(), _SMALLEST), self._longest)
        self._used.add(bucket)
        added = (0, 0), ((bucket - length, 0) if self._is_left else (0, bucket - length))
        return {
            name: np.pad(array, added, constant_values=self._fillers.get(name, 0))
            for name, array in batch.items()
        }

    def __str__(self) -> str:
        return f"buckets of {', '.join(map(str, sorted(self._used)))}" if self._used else "fixed"

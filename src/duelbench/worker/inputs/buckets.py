"""Pad texts further, to a few lengths, for code that is compiled for each shape."""

import numpy as np

from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint

_SMALLEST_BUCKET = 16


class Buckets:
    """Lengths that are powers of two, up to ``longest``.

    Without ``longest``, or for anything but token ids, batches stay as they are.
    """

    def __init__(self, checkpoint: Checkpoint, longest: int | None) -> None:
        self._longest = longest
        self._pads_on_the_left = checkpoint.pads_on_the_left
        self._pad_id = checkpoint.architecture().pad_id or 0
        self._used_buckets: set[int] = set()

    def padded(self, batch: Batch) -> Batch:
        """Return the batch, padded to the smallest bucket that holds it."""
        if not self._longest or "input_ids" not in batch:
            return batch
        length = batch["input_ids"].shape[1]
        next_power_of_two = 1 << (length - 1).bit_length()
        bucket = min(max(next_power_of_two, _SMALLEST_BUCKET), self._longest)
        self._used_buckets.add(bucket)
        added = bucket - length
        before_and_after = (added, 0) if self._pads_on_the_left else (0, added)
        fillers = {"input_ids": self._pad_id}
        return {
            name: np.pad(array, ((0, 0), before_and_after), constant_values=fillers.get(name, 0))
            for name, array in batch.items()
        }

    def __str__(self) -> str:
        """Return the value of the tag ``shapes``."""
        if not self._used_buckets:
            return "fixed"
        return f"buckets of {', '.join(map(str, sorted(self._used_buckets)))}"

"""The work of a request that brings the user's rows: preprocess them, run them, read the answer."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Program, Unsupported
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.inputs.encoding import Batcher, Batching, source_of

#: So many lengths are warmed up between each power of two and the next, where buckets end.
_WARMED_IN_EACH_DOUBLING = 2


class RowRequests:
    def __init__(self, job: Job, program: Program, timed: Inputs, given: Mapping[str, Any]) -> None:
        """``given`` has the ``rows``, their ``batching``, and two lists of places among them.

        ``timed`` names the rows that the program was prepared with, and ``requested`` those of
        every request in turn.
        """
        self._program = program
        self._predicts = job.task_kind.predicts
        batching = Batching(*given["batching"])
        self._source = source_of(Checkpoint(job), given["rows"], batching)
        self._batcher = Batcher(self._source, batching, timed.longest or 0)
        self._rows_by_request = self._batcher.group(given["requested"])
        for places, expected in zip(
            self._batcher.group(given["timed"]), timed.batches, strict=True
        ):
            if not _are_alike(self._batcher.batch(places), expected):
                raise Unsupported(
                    f"the transformers beside {job.framework} preprocesses rows otherwise than "
                    "the one whose answers were checked, so it cannot take requests"
                )

    def answer(self, request: int) -> None:
        """Do what a handed-over script does for the request's rows."""
        batch = self._batcher.batch(self._rows_by_request[request])
        if self._predicts:
            answers = self._program.printed(batch, self._source.classes)
        else:
            answers = self._program.answers(batch, None)
        if answers is None:
            raise RuntimeError("its outputs for some rows hold NaN or infinity")

    def readings(self) -> dict[str, float]:
        """Return figures on the different rows that are requested, by the names of ``Readings``."""
        places = list(dict.fromkeys(place for rows in self._rows_by_request for place in rows))
        batches = map(self._batcher.batch, self._batcher.group(places))
        return {"timed_rows": len(places), **self._source.readings(places, batches)}

    def warm_up(self) -> None:
        """Answer requests of all lengths, so that no timed one is the first to need a shape."""
        lengths = {
            max(self._source.lengths[place] for place in places): request
            for request, places in enumerate(self._rows_by_request)
        }
        longest_of_each_band = {
            math.ceil(_WARMED_IN_EACH_DOUBLING * math.log2(length)): lengths[length]
            for length in sorted(lengths)
        }
        for request in longest_of_each_band.values():
            for _ in range(self._program.compile_calls):
                self.answer(request)


def _are_alike(batch: Batch, expected: Batch) -> bool:
    """Return whether two batches are the same work: the same tokens, or pixels in one shape."""
    return batch.keys() == expected.keys() and all(
        array.shape == expected[name].shape
        and (array.dtype.kind == "f" or np.array_equal(array, expected[name]))
        for name, array in batch.items()
    )

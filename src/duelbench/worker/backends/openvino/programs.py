"""One pass for each batch in OpenVINO."""

import math
from typing import Any, NamedTuple

import numpy as np
import openvino as ov

from duelbench.catalog.heads import COMPARED
from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array, Outputs, Program
from duelbench.worker.backends.openvino.convert import input_names
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.graphs.engine import feed_of
from duelbench.worker.predicting import Predicting


class Placed(NamedTuple):
    tensors: list[list[Any]]  # for each stream that has rows
    rows: int


class Streams:
    """Several streams only pay with a request for each, so a batch's rows are shared among them."""

    def __init__(self, compiled: Any, count: int, facts: dict[str, str]) -> None:
        self.facts, self._outputs = facts, compiled.outputs
        self._inputs = input_names(compiled)
        self._compiled, self._count = compiled, count
        self._requests: list[Any] = []
        rows = compiled.inputs[0].partial_shape[0]
        self._fixed_rows = rows.get_length() if rows.is_static else None

    def place(self, batch: Batch) -> Placed:
        """Where the shape is fixed, the last row fills what a batch lacks."""
        arrays = list(feed_of(self._inputs, batch).values())
        rows = len(arrays[0])
        each = self._fixed_rows or math.ceil(rows / self._count)
        places = np.arange(math.ceil(rows / each) * each if self._fixed_rows else rows)
        parts = np.split(np.minimum(places, rows - 1), range(each, rows, each))
        self._requests += (
            self._compiled.create_infer_request() for _ in parts[len(self._requests) :]
        )
        return Placed([[ov.Tensor(array[part]) for array in arrays] for part in parts], rows)

    def run(self, placed: Placed) -> Placed:
        """The outputs stay in the requests, uncopied, as they do in the other frameworks."""
        if len(placed.tensors) == 1:
            self._requests[0].infer(placed.tensors[0], share_outputs=True)
            return placed
        for request, tensors in zip(self._requests, placed.tensors, strict=False):
            request.start_async(tensors)
        for request in self._requests[: len(placed.tensors)]:
            request.wait()
        return placed

    def read(self, ran: Placed, names: tuple[str, ...]) -> Outputs:
        requests = self._requests[: len(ran.tensors)]
        ports = {name: port for port in self._outputs for name in names if name in port.names}
        found = {n: [one.get_tensor(port).data for one in requests] for n, port in ports.items()}
        return {name: np.concatenate(parts)[: ran.rows] for name, parts in found.items()}


class Forward(Program):
    def __init__(self, streams: Streams, ids: Array) -> None:
        self.streams, self.placed = streams, streams.place({"input_ids": ids})

    def call(self) -> object:
        return self.streams.run(self.placed)

    def outputs(self, ids: Array) -> Outputs:
        return self.streams.read(self.streams.run(self.streams.place({"input_ids": ids})), COMPARED)

    def facts(self) -> dict[str, str]:
        return self.streams.facts


class Predict(Predicting):
    def __init__(self, streams: Streams, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.streams, self.names = streams, checkpoint.head.outputs
        super().__init__(checkpoint, inputs)

    def place(self, batch: Batch) -> Placed:
        return self.streams.place(batch)

    def run(self, placed: Any) -> Any:
        return self.streams.run(placed)

    def read(self, returned: Any) -> Outputs:
        return self.streams.read(returned, self.names)

    def facts(self) -> dict[str, str]:
        return self.streams.facts

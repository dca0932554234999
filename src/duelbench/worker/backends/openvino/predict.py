"""``task=forward`` and ``task=predict`` in OpenVINO: one pass for each batch."""

import math
from typing import Any, NamedTuple

import numpy as np
import openvino as ov

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array, Outputs
from duelbench.worker.backends.openvino.convert import input_names
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.graphs.feeds import feed_of
from duelbench.worker.predicting import Predicting


class _Placed(NamedTuple):
    tensors_by_stream: list[list[Any]]  # only of the streams that have rows
    rows: int


class Predict(Predicting):
    """Several streams only pay with a request for each, so a batch's rows are shared among them."""

    def __init__(
        self,
        compiled: Any,
        streams: int,
        facts: dict[str, str],
        checkpoint: Checkpoint,
        inputs: Inputs,
    ) -> None:
        self._compiled = compiled
        self._streams = streams
        self._facts = facts
        self._input_names = input_names(compiled)
        self._output_ports = {
            name: port
            for port in compiled.outputs
            for name in checkpoint.head.outputs
            if name in port.names
        }
        self._requests: list[Any] = []
        first_axis = compiled.inputs[0].partial_shape[0]
        #: The rows of one request, if the model was compiled for one shape.
        self._fixed_rows: int | None = first_axis.get_length() if first_axis.is_static else None
        super().__init__(checkpoint, inputs)

    def place(self, batch: Batch) -> _Placed:
        arrays = list(feed_of(self._input_names, batch).values())
        rows = len(arrays[0])
        shares = self._shares_of(rows)
        while len(self._requests) < len(shares):
            self._requests.append(self._compiled.create_infer_request())
        return _Placed([[ov.Tensor(array[share]) for array in arrays] for share in shares], rows)

    def _shares_of(self, rows: int) -> list[Array]:
        """Return the places of the rows that each stream gets.

        Where the shape is fixed, the last row is repeated to fill the last share.
        """
        size = self._fixed_rows or math.ceil(rows / self._streams)
        filled_rows = math.ceil(rows / size) * size if self._fixed_rows else rows
        places = np.minimum(np.arange(filled_rows), rows - 1)
        return np.split(places, range(size, rows, size))

    def run(self, placed: _Placed) -> _Placed:
        """Infer, and leave the outputs in the requests, uncopied as in the other frameworks."""
        tensors_by_stream = placed.tensors_by_stream
        if len(tensors_by_stream) == 1:
            self._requests[0].infer(tensors_by_stream[0], share_outputs=True)
            return placed
        for request, tensors in zip(self._requests, tensors_by_stream, strict=False):
            request.start_async(tensors)
        for request in self._requests[: len(tensors_by_stream)]:
            request.wait()
        return placed

    def read(self, returned: _Placed) -> Outputs:
        requests = self._requests[: len(returned.tensors_by_stream)]
        outputs = {}
        for name, port in self._output_ports.items():
            shares = [request.get_tensor(port).data for request in requests]
            outputs[name] = np.concatenate(shares)[: returned.rows]
        return outputs

    def facts(self) -> dict[str, str]:
        return self._facts

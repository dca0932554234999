"""One pass for each batch in ONNX Runtime."""

from collections.abc import Mapping
from typing import Any

import onnxruntime as ort

from duelbench.inputs import Inputs
from duelbench.worker import exported
from duelbench.worker.backend import Outputs
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.predicting import Predicting


def feed_of(session: Any, batch: Batch) -> Batch:
    return exported.feed_of((one.name for one in session.get_inputs()), batch)


class Predict(Predicting):
    """On the CPU, with the plain ``run`` of a user's script."""

    compile_calls = 2  # the first call of a shape records a memory plan, the second allocates it

    def __init__(self, session: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.session, self.job = session, checkpoint.job
        self.names = [output.name for output in session.get_outputs()]
        super().__init__(checkpoint, inputs)

    def place(self, batch: Batch) -> Mapping[str, Any]:
        return feed_of(self.session, batch)

    def run(self, placed: Any) -> Any:
        return self.session.run(None, placed)

    def read(self, returned: Any) -> Outputs:
        return dict(zip(self.names, returned, strict=True))

    def facts(self) -> dict[str, str]:
        return {"compile_cache": "none", "shapes": "dynamic"}


class PredictOnCard(Predict):
    """Inputs and outputs stay on the device, as in the other frameworks."""

    def __init__(self, session: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        # One for all batches: a binding holds on to its outputs, and so would fill the memory.
        self._binding = session.io_binding()
        super().__init__(session, checkpoint, inputs)

    def place(self, batch: Batch) -> Mapping[str, Any]:
        where = self.job.device, self.job.device_index
        arrays = super().place(batch).items()
        return {name: ort.OrtValue.ortvalue_from_numpy(array, *where) for name, array in arrays}

    def run(self, placed: Any) -> Any:
        for name, value in placed.items():
            self._binding.bind_ortvalue_input(name, value)
        for name in self.names:
            self._binding.bind_output(name, self.job.device, self.job.device_index)
        self.session.run_with_iobinding(self._binding)
        return self._binding

    def read(self, returned: Any) -> Outputs:
        return super().read(returned.copy_outputs_to_cpu())

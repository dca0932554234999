"""``task=forward`` and ``task=predict`` in ONNX Runtime: one pass for each batch."""

from typing import Any

from duelbench.core.inputs import Inputs
from duelbench.worker.backends.ort.calls import SessionCalls
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.predicting import Predicting


class Predict(SessionCalls, Predicting):
    def __init__(self, session: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.use(session, checkpoint.job)
        self._takes_any_shape = checkpoint.needs_batches(inputs)
        super().__init__(checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        facts = {"compile_cache": "none"}
        if self._takes_any_shape:  # bare token ids may have a graph for their own shape
            facts["shapes"] = "dynamic"
        return facts

"""One pass for each batch in ONNX Runtime."""

from typing import Any

from duelbench.core.inputs import Inputs
from duelbench.worker.backends.ort.calls import Calls, CallsOnCard
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.predicting import Predicting


class Predict(Calls, Predicting):
    def __init__(self, session: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.use(session, checkpoint.job)
        super().__init__(checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        return {"compile_cache": "none", "shapes": "dynamic"}


class PredictOnCard(CallsOnCard, Predict):
    pass

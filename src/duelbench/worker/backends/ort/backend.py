"""A checkpoint in ONNX Runtime."""

from pathlib import Path
from typing import Any

from duelbench.catalog.heads import COMPARED
from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Outputs, Program
from duelbench.worker.backends.ort import predict
from duelbench.worker.backends.ort.calls import Calls, CallsOnCard
from duelbench.worker.backends.ort.engine import LEVELS, OrtEngine
from duelbench.worker.graphs.exported import ExportedBackend


class OrtBackend(OrtEngine, ExportedBackend):
    can_fork = True

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        kind = Forward if self.job.device == "cpu" else ForwardOnCard
        return kind(self.session, self.job, ids)

    def prepare_inputs(self, inputs: Inputs) -> Program:
        if not self.checkpoint.needs_batches(inputs):
            return super().prepare_inputs(inputs)
        kind = predict.Predict if self.job.device == "cpu" else predict.PredictOnCard
        return kind(self.session, self.checkpoint, inputs)

    def write_model(self, program: Any, folder: Path) -> tuple[dict[str, Any], list[str]]:
        """What its script has to know, and the packages that it needs."""
        assert self.graph
        self.graph.copy_to(folder)
        level = LEVELS[self.job.options.get("graph_optimization", "all")].name
        script = {"inputs": [one.name for one in self.session.get_inputs()], "level": level}
        return script, ["onnxruntime-gpu" if self.job.device == "cuda" else "onnxruntime"]


class Forward(Calls, Program):
    """One pass on token ids. The check's ids go through the same calls as the timed ones."""

    def __init__(self, session: Any, job: Job, ids: Array) -> None:
        self.use(session, job)
        self._placed = self.place({"input_ids": ids})

    def call(self) -> object:
        return self.run(self._placed)

    def outputs(self, ids: Array) -> Outputs:
        found = self.read(self.run(self.place({"input_ids": ids})))
        return {name: array for name, array in found.items() if name in COMPARED}

    def facts(self) -> dict[str, str]:
        return {"compile_cache": "none"}


class ForwardOnCard(CallsOnCard, Forward):
    pass

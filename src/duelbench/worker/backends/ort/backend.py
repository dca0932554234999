"""A checkpoint in ONNX Runtime."""

from pathlib import Path
from typing import Any

import onnxruntime as ort

from duelbench.catalog.heads import COMPARED
from duelbench.inputs import Inputs
from duelbench.worker.backend import Array, Outputs, Program
from duelbench.worker.backends.ort import predict
from duelbench.worker.backends.ort.engine import LEVELS, OrtEngine
from duelbench.worker.exported import ExportedBackend
from duelbench.worker.job import Job


class OrtBackend(OrtEngine, ExportedBackend):
    can_fork = True

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return _Forward(self.session, self.job, ids)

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


class _Forward(Program):
    compile_calls = 2  # the first call records a memory plan, and the second allocates it

    def __init__(self, session: Any, job: Job, ids: Array) -> None:
        self.session = session
        self.names = [output.name for output in session.get_outputs()]
        self.feed, self.binding = {"ids": ids}, None
        # Only a card needs a binding to keep inputs and outputs. On the CPU it would spare each
        # call the making of its outputs, which a plain ``run`` and the other frameworks pay for.
        if job.device != "cpu":
            self.ids = ort.OrtValue.ortvalue_from_numpy(ids, job.device, job.device_index)
            self.binding = session.io_binding()
            self.binding.bind_ortvalue_input("ids", self.ids)
            for name in self.names:
                self.binding.bind_output(name, job.device, job.device_index)

    def call(self) -> object:
        if self.binding is None:
            return self.session.run(None, self.feed)
        return self.session.run_with_iobinding(self.binding)  # returns when the device is done

    def outputs(self, ids: Array) -> Outputs:
        arrays = self.session.run(None, {"ids": ids})
        return {n: array for n, array in zip(self.names, arrays, strict=True) if n in COMPARED}

    def facts(self) -> dict[str, str]:
        return {"compile_cache": "none"}

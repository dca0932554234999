"""A checkpoint in ONNX Runtime."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import onnxruntime

from duelbench.catalog.tasks import FORWARD, PREDICT, Task
from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Program
from duelbench.worker.backends.checkpoint_backend import CheckpointBackend, ProgramClass
from duelbench.worker.backends.ort.engine import OrtEngine
from duelbench.worker.backends.ort.predict import Predict
from duelbench.worker.graphs.exported import ExportedBackend
from duelbench.worker.hand_over import WrittenModel

#: Without these extras, it brings none of the CUDA libraries that it needs.
_PACKAGE_FOR_CUDA = "onnxruntime-gpu[cuda,cudnn]"


class OrtBackend(OrtEngine, ExportedBackend, CheckpointBackend):
    programs: ClassVar[Mapping[Task, ProgramClass]] = {FORWARD: Predict, PREDICT: Predict}
    can_fork = True

    def make_program(self, program_class: ProgramClass, inputs: Inputs) -> Program:
        return program_class(self.session, self.checkpoint, inputs)

    def write_model(self, program: Program, folder: Path) -> WrittenModel:
        """Write the files that a handed-over script runs."""
        assert self.graph
        self.graph.copy_to(folder)
        script = {
            "inputs": [graph_input.name for graph_input in self.session.get_inputs()],
            "level": self.optimization_level.name,
        }
        package = _PACKAGE_FOR_CUDA if self.job.device == "cuda" else "onnxruntime"
        # The version is the library's own, since either package may have installed it.
        return WrittenModel(script, {package: onnxruntime.__version__})

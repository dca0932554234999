"""A user's PyTorch module in ONNX Runtime."""

from typing import Any

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Program
from duelbench.worker.backends.ort.calls import SessionCalls
from duelbench.worker.backends.ort.engine import OrtEngine
from duelbench.worker.usercode.backend import ModuleProgram
from duelbench.worker.usercode.exported import ExportedModule


class OrtModuleBackend(OrtEngine, ExportedModule):
    can_fork = True

    def prepare_inputs(self, inputs: Inputs) -> Program:
        return _Call(self.session, self.job, inputs)


class _Call(SessionCalls, ModuleProgram):
    def __init__(self, session: Any, job: Job, inputs: Inputs) -> None:
        self.use(session, job)
        super().__init__(job, inputs)

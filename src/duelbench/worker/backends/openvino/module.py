"""A user's PyTorch module in OpenVINO."""

from typing import Any

import openvino as ov

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Outputs, Program, Unsupported
from duelbench.worker.backends.openvino.convert import input_names
from duelbench.worker.backends.openvino.engine import OpenVinoEngine
from duelbench.worker.batched import Batch
from duelbench.worker.graphs.feeds import feed_of
from duelbench.worker.usercode.backend import ModuleProgram
from duelbench.worker.usercode.exported import ExportedModule
from duelbench.worker.usercode.outputs import is_output_name


class OpenVinoModuleBackend(OpenVinoEngine, ExportedModule):
    can_fork = True

    def fetch(self) -> None:
        if self.job.options.get("performance_hint") == "throughput":
            raise Unsupported(
                "options.performance_hint=throughput shares out a batch's rows, and nothing says "
                "which axis of a module's inputs holds them"
            )

    def prepare_inputs(self, inputs: Inputs) -> Program:
        return _Call(self.compiled, self.job, inputs)


class _Call(ModuleProgram):
    def __init__(self, compiled: Any, job: Job, inputs: Inputs) -> None:
        self._compiled = compiled
        self._request = compiled.create_infer_request()
        super().__init__(job, inputs)

    def place(self, batch: Batch) -> list[Any]:
        feed = feed_of(input_names(self._compiled), batch)
        return [ov.Tensor(array) for array in feed.values()]

    def run(self, placed: Any) -> Any:
        """Infer, and leave the outputs in the request, uncopied as in the other frameworks."""
        return self._request.infer(placed, share_outputs=True)

    def read(self, returned: Any) -> Outputs:
        # A port may have other names besides the one that the export gave it.
        return {
            name: returned[port]
            for port in self._compiled.outputs
            for name in port.names
            if is_output_name(name)
        }

"""A user's PyTorch module in an engine.

Nothing says which axes of its inputs are free, so each shape gets a graph of its own.
"""

from pathlib import Path

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.graphs import precision
from duelbench.worker.graphs.chain import Graphs
from duelbench.worker.graphs.engine import Engine
from duelbench.worker.process import helpers
from duelbench.worker.usercode.backend import ModuleBackend


class ExportedModule(Engine, ModuleBackend):
    is_loaded, is_per_shape = False, True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.subject = str(job.module)
        # No key could cover the files that the code reads, so these graphs are not kept.
        self._graphs = Graphs(job, job.scratch, dict)

    def load(self) -> None:
        """There is no graph before there are inputs."""

    def _file_of(self, inputs: Inputs) -> str:
        inputs.save(file := Path(self.job.scratch, f"{inputs.digest}.npz"))
        return str(file)

    def observe(self, inputs: Inputs) -> dict[str, str]:
        export = self.wanted_export()._replace(shape=self._file_of(inputs))
        try:
            self._take(self._graphs.get(export, self.conversion(), self.calibration))
            self._open_graph()
            facts = self.facts() | self.profile(inputs.batches[0])
        except Exception as error:
            if self._is_of_the_engine(error):
                raise self._cannot_run(error) from error
            raise
        precision.check_has_int8(facts, self.job)
        self.notes += precision.notes_on(facts, self.job)
        return facts | {"exported_for": "these shapes", "compile_cache": "none"}

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        if self.graph and self.graph.facts["onnx_exporter"] == "torchscript":
            files = map(self._file_of, (timed, checked))
            helpers.with_pytorch("module_export.refuse_if_it_branches", self.job, *files)
        if error is not None and self._is_of_the_engine(error):
            raise self._cannot_run(error) from error
        return False

"""A user's PyTorch module in an engine.

Nothing says which axes of its inputs are free, so each shape gets a graph of its own.
"""

from dataclasses import replace
from pathlib import Path

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.graphs import precision
from duelbench.worker.graphs.chain import Graphs
from duelbench.worker.graphs.engine import Engine
from duelbench.worker.process import helpers
from duelbench.worker.usercode.backend import ModuleBackend


class ExportedModule(Engine, ModuleBackend):
    """The half of an engine's backend that gets the graphs of a user's module."""

    is_loaded = False
    is_per_shape = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.subject = str(job.module)
        # No key could cover the files that the code reads, so these graphs are not kept.
        self._graphs = Graphs(job, job.scratch, key_of_model=dict)

    def load(self) -> None:
        """Do nothing, since there is no graph before there are inputs."""

    def observe(self, inputs: Inputs) -> dict[str, str]:
        passes = self.passes()
        export = replace(self._export_for(passes), shape=self._save(inputs))
        try:
            self._take(self._graphs.get(export, passes, self.calibration))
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
        """Name the known limit behind an error or wrong outputs. There is no other export."""
        if self.graph and self.graph.is_traced:
            files = self._save(timed), self._save(checked)
            helpers.with_pytorch("module_export.refuse_if_it_branches", self.job, *files)
        if error is not None and self._is_of_the_engine(error):
            raise self._cannot_run(error) from error
        return False

    def _save(self, inputs: Inputs) -> str:
        """Write the inputs where a helper can read them, and return that file."""
        file = Path(self.job.scratch, f"{inputs.digest}.npz")
        inputs.save(file)
        return str(file)

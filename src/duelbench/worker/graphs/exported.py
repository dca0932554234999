"""A checkpoint in an engine.

One graph has free batch and length axes, as such models are usually deployed. Where it does not
compute a shape rightly, the older exporter gets a try, and token ids get a graph for each shape.
"""

import traceback

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Architecture, Unsupported
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.graphs import precision
from duelbench.worker.graphs.chain import Export, graphs_of
from duelbench.worker.graphs.engine import Engine
from duelbench.worker.process.serve import is_unexplained

_PER_SHAPE = "no one ONNX graph of {} fits every shape, so each that needed it got its own"


class ExportedBackend(Engine):
    can_predict = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.checkpoint = Checkpoint(job)
        self.subject, self.kind = self.checkpoint.model_type, self.checkpoint.kind
        self._graphs, self._wanted = graphs_of(self.checkpoint), self.wanted_export()

    def architecture(self) -> Architecture:
        return self.checkpoint.architecture()

    def fetch(self) -> None:
        if self.job.task not in ("forward", "predict"):
            raise Unsupported(
                f"{self.engine} runs task=forward and predict only, not {self.job.task}"
            )
        if self.checkpoint.model_type == "transfo-xl":
            raise Unsupported("PyTorch cannot export transfo-xl to ONNX")
        self.checkpoint.refuse_quantized("an ONNX export")
        self.checkpoint.head  # noqa: B018 (refuses a model without one, before any export)
        try:
            self._get(self._wanted)
        except Exception as error:
            if not self._gives_way(error):
                raise
            if self.checkpoint.takes_bare_ids:
                self._take(self._graphs.get(self._wanted, None, None))
                self.export |= {"has_graph": False, "only_per_shape": True}
            else:
                self._get(self._wanted._replace(is_traced=True))
        self.is_per_shape = self.export["only_per_shape"]

    def _get(self, export: Export) -> None:
        try:
            self._take(self._graphs.get(export, self.conversion(), self.calibration))
        except RuntimeError as error:
            is_last_try = export.shape or (export.is_traced and not self.checkpoint.takes_bare_ids)
            if is_last_try and self._is_of_the_engine(error):
                raise self._cannot_run(error) from error
            raise

    def _gives_way(self, error: Exception) -> bool:
        """Whether the older exporter, or a graph of one shape, may do better. It logs the error."""
        if not is_unexplained(error, self):
            return False
        traceback.print_exc()
        return self.checkpoint.takes_bare_ids or not self._wanted.is_traced

    def load(self) -> None:
        self.is_loaded = self.export["has_graph"]
        try:
            if self.is_loaded:
                self._open_graph()
        except Exception as error:
            if not (self._gives_way(error) and self._step_down()):
                raise
            self.is_loaded = False

    def _step_down(self) -> bool:
        """Have ``observe`` take the next kind of graph, if there is one."""
        if self.checkpoint.takes_bare_ids:
            has_next, self.is_per_shape = not self.is_per_shape, True
            return has_next
        self._wanted, self._is_open = self._wanted._replace(is_traced=True), False
        return bool(self.export["facts"]["onnx_exporter"] != "torchscript")

    def observe(self, inputs: Inputs) -> dict[str, str]:
        kind, batch = self.checkpoint.model_type, inputs.batches[0]
        if self.checkpoint.needs_batches(inputs):
            if self.is_per_shape:
                raise Unsupported(f"no one ONNX graph of {kind} fits all shapes of these inputs")
        elif inputs.token_ids is None:
            return {}
        shape = "x".join(map(str, batch["input_ids"].shape)) if self.is_per_shape else ""
        if shape or not self._is_open:
            self._get(self._wanted._replace(is_traced=True, shape=shape))
            self._open_graph()
            self.notes += [_PER_SHAPE.format(kind)] * bool(shape)
        if not self._observed:
            assert self.graph
            facts = self.graph.facts | self.profile(batch if shape else inputs.first_row)
            self._observed = facts | {"exported_for": shape or "any shape"}
            self.notes += precision.notes_on(facts, self.job)
        return self._observed

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        """An export may have fixed the length that it saw, as a loop over the tokens does."""
        if error is None and self.job.precision.is_lossy:  # its float graph was checked
            return False
        if error is not None and not self._is_of_the_engine(error):
            return False
        if self.is_per_shape and error is not None:
            raise self._cannot_run(error) from error
        return self._step_down()

    def facts(self) -> dict[str, str]:
        return self.checkpoint.facts() | super().facts() | {"attention": "exported"}

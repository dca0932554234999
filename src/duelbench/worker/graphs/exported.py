"""A checkpoint in an engine.

One graph has free batch and length axes, as such models are usually deployed. Where it does not
compute a shape rightly, the older exporter gets a try, and token ids get a graph for each shape.
"""

import traceback
from dataclasses import replace
from pathlib import Path

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.graphs import keys, precision
from duelbench.worker.graphs.chain import graphs_of
from duelbench.worker.graphs.engine import Engine
from duelbench.worker.graphs.passes import Export, Pass
from duelbench.worker.graphs.placeholder import Placeholder
from duelbench.worker.process.errors import is_unexplained

_PER_SHAPE = "no one ONNX graph of {} fits every shape, so each that needed it got its own"


class ExportedBackend(Engine):
    """The half of an engine's backend that gets a checkpoint's graphs."""

    can_predict = True
    #: The export that the next graph begins with, and the passes after it. ``fetch`` sets both.
    _export: Export
    _passes: list[Pass]
    _placeholder: Placeholder | None = None

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.checkpoint = Checkpoint(job)
        self.subject = self.checkpoint.model_type
        self.kind = self.checkpoint.kind
        self._graphs = graphs_of(self.checkpoint)
        self._has_graph_to_load = False

    @classmethod
    def import_model(cls, job: Job) -> None:
        """Read the imports of the export's source once, so that forked workers need not."""
        keys.code_of_export(job)

    def fetch(self) -> None:
        self._refuse_known_limits()
        self._passes = list(self.passes())
        self._export = self._export_for(self._passes)
        try:
            self._get_first_graph(self._export)
        except Exception as error:
            if not self._has_other_export_after(error):
                raise
            if self.checkpoint.takes_bare_ids:
                # The export alone gives the tags, until ``observe`` knows the shape.
                self._take(self._graphs.get(self._export, [], None))
                self.is_per_shape = True
            else:
                self._get_first_graph(replace(self._export, is_traced=True))
        self._placeholder = Placeholder(Path(self.job.scratch, self.graph_file))

    def _refuse_known_limits(self) -> None:
        if self.checkpoint.model_type == "transfo-xl":
            raise Unsupported("PyTorch cannot export transfo-xl to ONNX")
        self.checkpoint.refuse_quantized("an ONNX export")
        self.checkpoint.head  # noqa: B018 (refuses a model without one, before any export)

    def _get_first_graph(self, export: Export) -> None:
        self._get_graph(export)
        assert self.graph
        self._has_graph_to_load = self.graph.description.has_graph
        self.is_per_shape = self.graph.description.only_per_shape

    def _get_graph(self, export: Export) -> None:
        try:
            self._take(self._graphs.get(export, self._passes, self.calibration))
        except RuntimeError as error:
            if self._is_last_resort(export) and self._is_of_the_engine(error):
                raise self._cannot_run(error) from error
            raise

    def _is_last_resort(self, export: Export) -> bool:
        """Return whether no other kind of export is left to try after this one."""
        if self.checkpoint.takes_bare_ids:
            return bool(export.shape)
        return export.is_traced

    def _has_other_export_after(self, error: Exception) -> bool:
        """Log the error, and return whether tracing, or a graph of one shape, may do better."""
        if not is_unexplained(error, self):
            return False
        traceback.print_exc()
        return not self._is_last_resort(self._export)

    def load(self) -> None:
        assert self._placeholder
        self._placeholder.check()
        self.is_loaded = self._has_graph_to_load
        if not self.is_loaded:
            return
        try:
            self._open_graph()
        except Exception as error:
            if not (self._has_other_export_after(error) and self._step_down()):
                raise
            self.is_loaded = False

    def _step_down(self) -> bool:
        """Have ``observe`` take the next kind of graph, and return whether there is one."""
        if self.checkpoint.takes_bare_ids:
            was_per_shape = self.is_per_shape
            self.is_per_shape = True
            return not was_per_shape
        assert self.graph
        self._export = replace(self._export, is_traced=True)
        self._is_open = False
        return not self.graph.is_traced

    def observe(self, inputs: Inputs) -> dict[str, str]:
        assert self._placeholder
        self._placeholder.check()  # once more, since a subclass may have replaced ``load``
        if self.checkpoint.needs_batches(inputs):
            if self.is_per_shape:
                raise Unsupported(
                    f"no one ONNX graph of {self.subject} fits all shapes of these inputs"
                )
        elif inputs.token_ids is None:  # ``prepare_inputs`` will refuse them
            return {}
        batch = inputs.batches[0]
        shape = "x".join(map(str, batch["input_ids"].shape)) if self.is_per_shape else ""
        if shape or not self._is_open:
            self._open_traced_graph(shape)
        if not self._observed:
            assert self.graph
            facts = self.graph.facts | self.profile(batch if shape else inputs.first_row)
            self._observed = facts | {"exported_for": shape or "any shape"}
            self.notes += precision.notes_on(facts, self.job)
        return self._observed

    def _open_traced_graph(self, shape: str) -> None:
        """Open the older exporter's graph for this shape, or for any if it is empty."""
        self._get_graph(replace(self._export, is_traced=True, shape=shape))
        self._open_graph()
        if shape:
            self.notes.append(_PER_SHAPE.format(self.subject))

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        """Ask for another kind of export, if one may do better.

        An export may have fixed the length that it saw, as it does for a loop over the tokens.
        """
        if error is None:
            if self.job.precision.is_lossy:  # its float graph was checked before it was quantised
                return False
            return self._step_down()
        if not self._is_of_the_engine(error):
            return False
        if self.is_per_shape:
            raise self._cannot_run(error) from error
        return self._step_down()

    def facts(self) -> dict[str, str]:
        return self.checkpoint.facts() | super().facts() | {"attention": "exported"}

    def explain(self, error: Exception) -> Exception:
        if self._placeholder is None or isinstance(error, MemoryError | Unavailable | Unsupported):
            return error
        return self._placeholder.explain(error)

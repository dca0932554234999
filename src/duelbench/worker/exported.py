"""What the engines have in common that run a graph exported from PyTorch.

One graph has free batch and length axes, as such models are usually deployed. Where it does not
compute a shape rightly, the older exporter gets a try, and token ids get a graph for each shape.
"""

import shutil
import traceback
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from duelbench.frameworks import OWN_BACKENDS
from duelbench.inputs import Inputs
from duelbench.keys import INT8
from duelbench.worker import precision
from duelbench.worker.backend import Architecture, Backend, Unsupported
from duelbench.worker.batched import Batch, arguments_in
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.graphs import Conversion, Export, Graph, Graphs
from duelbench.worker.job import Job
from duelbench.worker.serve import is_unexplained

_PER_SHAPE = "no one ONNX graph of {} fits every shape, so each that needed it got its own"


def feed_of(names: Iterable[str], batch: Batch) -> Batch:
    """For a graph with these inputs. An export drops one that its model ignores."""
    given = dict(arguments_in(batch))
    if (ids := batch.get("input_ids")) is not None:
        given = {"ids": ids, "token_type_ids": np.zeros_like(ids)} | given
    return {name: given[name] for name in names}


class ExportedBackend(Backend):
    can_predict = True
    engine: str
    #: By which its own errors are known.
    error_signs: tuple[str, ...]
    #: The description of the present graph.
    export: dict[str, Any]
    graph_folder: Path

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.checkpoint = Checkpoint(job)
        self.folder = Path(job.scratch)
        self.graph: Graph | None = None
        self.is_per_shape = False
        #: A user's subclass, which may change the graph, and so gets a copy in ``folder``.
        self.is_outside = not type(self).__module__.startswith(OWN_BACKENDS)
        self._graphs, self._wanted = Graphs(self.checkpoint), self.wanted_export()
        self._is_open = False
        self._observed: dict[str, str] = {}  # of the open graph

    @abstractmethod
    def wanted_export(self) -> Export: ...

    @abstractmethod
    def conversion(self) -> Conversion | None:
        """What turns the export into the files that ``_open`` takes."""

    @abstractmethod
    def _open(self, folder: Path) -> None:
        """In place of any graph that is open."""

    @abstractmethod
    def profile(self, batch: Batch) -> dict[str, str]:
        """Tags from the engine's account of one call. Comes once for each graph."""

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

    def _is_of_the_engine(self, error: Exception) -> bool:
        return is_unexplained(error, self) and any(sign in str(error) for sign in self.error_signs)

    def _cannot_run(self, error: Exception) -> Unsupported:
        lines = str(error).rpartition(" : ")[2].splitlines()
        cause = " ".join(line.strip() for line in lines if " src/" not in line).strip()[:300]
        even = ", even one for this very shape" * self.is_per_shape
        kind = self.checkpoint.model_type
        return Unsupported(f"{self.engine} cannot run PyTorch's export of {kind}{even} ({cause})")

    def _take(self, graph: Graph) -> None:
        if self.graph:
            self.graph.entry.release()
        self.graph, self.export = graph, graph.description
        self.graph_folder, self.notes = graph.entry.folder, list(self.export["notes"])
        if self.is_outside:
            self.graph_folder = shutil.copytree(self.graph_folder, self.folder, dirs_exist_ok=True)
        self._is_open, self._observed = False, {}

    def _gives_way(self, error: Exception) -> bool:
        """Whether the older exporter, or a graph of one shape, may do better. It logs the error."""
        if not is_unexplained(error, self):
            return False
        traceback.print_exc()
        return self.checkpoint.takes_bare_ids or not self._wanted.is_traced

    def _open_graph(self) -> None:
        self._open(self.graph_folder)
        self._is_open = True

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
        if error is None and self.job.dtype in INT8:  # its float graph was checked
            return False
        if error is not None and not self._is_of_the_engine(error):
            return False
        if self.is_per_shape and error is not None:
            raise self._cannot_run(error) from error
        return self._step_down()

    def is_as_loaded(self) -> bool:
        return not self.is_per_shape

    def facts(self) -> dict[str, str]:
        assert self.graph
        return self.checkpoint.facts() | self.graph.facts | {"attention": "exported"}

    def model_bytes(self) -> int | None:
        """Unknown for a subclass, which may run any file that it made."""
        return self.graph.model_bytes if self.graph and not self.is_outside else None

"""What the engines have in common that run a graph exported from PyTorch."""

import shutil
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.protocol.job import Job
from duelbench.worker.backend import Backend, Unsupported
from duelbench.worker.batched import Batch, arguments_in
from duelbench.worker.graphs.chain import Conversion, Export, Graph
from duelbench.worker.process.serve import is_unexplained


def feed_of(names: Iterable[str], batch: Batch) -> Batch:
    """For a graph with these inputs. An export drops one that its model ignores."""
    given = dict(arguments_in(batch))
    if (ids := batch.get("input_ids")) is not None:
        given = {"ids": ids, "token_type_ids": np.zeros_like(ids)} | given
    return {name: given[name] for name in names}


class Engine(Backend):
    """Holds one graph at a time. A subclass says where graphs come from."""

    engine: str
    #: By which its own errors are known.
    error_signs: tuple[str, ...]
    #: What messages call the model, and what fusions look for: its type and its kind.
    subject: str
    kind = "encoder"
    is_per_shape = False
    #: The description of the present graph.
    export: dict[str, Any]
    graph_folder: Path

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.folder = Path(job.scratch)
        self.graph: Graph | None = None
        #: A user's subclass, which may change the graph, and so gets a copy in ``folder``.
        self.is_outside = not type(self).__module__.startswith(BUILT_IN_PREFIX)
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

    def _is_of_the_engine(self, error: Exception) -> bool:
        return is_unexplained(error, self) and any(sign in str(error) for sign in self.error_signs)

    def _cannot_run(self, error: Exception) -> Unsupported:
        lines = str(error).rpartition(" : ")[2].splitlines()
        cause = " ".join(line.strip() for line in lines if " src/" not in line).strip()[:300]
        even = ", even one for this very shape" * self.is_per_shape
        what = f"PyTorch's export of {self.subject}{even}"
        return Unsupported(f"{self.engine} cannot run {what} ({cause})")

    def _take(self, graph: Graph) -> None:
        if self.graph:
            self.graph.entry.release()
        self.graph, self.export = graph, graph.description
        self.graph_folder, self.notes = graph.entry.folder, list(self.export["notes"])
        if self.is_outside:
            self.graph_folder = shutil.copytree(self.graph_folder, self.folder, dirs_exist_ok=True)
        self._is_open, self._observed = False, {}

    def _open_graph(self) -> None:
        self._open(self.graph_folder)
        self._is_open = True

    def is_as_loaded(self) -> bool:
        return not self.is_per_shape

    def facts(self) -> dict[str, str]:
        return dict(self.graph.facts) if self.graph else {}

    def model_bytes(self) -> int | None:
        """Unknown for a subclass, which may run any file that it made."""
        return self.graph.model_bytes if self.graph and not self.is_outside else None

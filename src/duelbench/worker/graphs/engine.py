"""What the engines have in common that run a graph exported from PyTorch."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from duelbench.protocol.job import Job
from duelbench.worker.backend import Backend, Unsupported
from duelbench.worker.batched import Batch
from duelbench.worker.graphs import float_layers
from duelbench.worker.graphs.chain import Graph
from duelbench.worker.graphs.passes import Export, Pass
from duelbench.worker.graphs.precision import Product
from duelbench.worker.process.errors import is_unexplained

#: An engine's own message may list a whole graph.
_MOST_CHARACTERS_OF_A_CAUSE = 300
_NOTHING_MIXED = "options.recipe=mixed kept no layer of {} in floats, so it is the same as smooth"


class Engine(Backend):
    """A backend that holds one graph at a time.

    An engine's class says which passes make the graph, and how to open it. A second base class,
    for a checkpoint or for a user's module, says when a graph is needed.
    """

    #: What messages call the engine.
    engine: str
    #: Words by which its own errors are known.
    error_signs: tuple[str, ...]
    #: The name of the graph's file that it opens.
    graph_file: str
    #: What messages call the model. For a checkpoint, it is the type that fusions look for.
    subject: str
    #: Fusions also look whether the model is an encoder or a decoder.
    kind = "encoder"
    #: Each shape of the inputs gets a graph of its own.
    is_per_shape = False

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.graph: Graph | None = None
        self._is_open = False
        self._observed: dict[str, str] = {}  # the tags of the open graph

    @property
    @abstractmethod
    def export_dtype(self) -> str:
        """The float type in which PyTorch exports the model."""

    @abstractmethod
    def passes(self) -> list[Pass]:
        """Return the passes that turn the export into the graph that is timed, in their order.

        A subclass extends this list to change the graph.
        """

    @abstractmethod
    def _open(self, file: Path) -> None:
        """Open this graph, in place of any that is open."""

    @abstractmethod
    def profile(self, batch: Batch) -> dict[str, str]:
        """Return tags from the engine's account of one call. Comes once for each graph."""

    def _export_for(self, passes: Sequence[Pass]) -> Export:
        """Return the export to try first."""
        return Export(self.export_dtype, is_traced=any(step.needs_tracing for step in passes))

    def _is_of_the_engine(self, error: Exception) -> bool:
        """Return whether the engine itself raised the error, for no cause that is known."""
        return is_unexplained(error, self) and any(sign in str(error) for sign in self.error_signs)

    def _cannot_run(self, error: Exception) -> Unsupported:
        """Return the refusal for an error of the engine that no other export would cure."""
        lines = str(error).rpartition(" : ")[2].splitlines()
        without_places = " ".join(line.strip() for line in lines if " src/" not in line)
        cause = without_places.strip()[:_MOST_CHARACTERS_OF_A_CAUSE]
        export = f"PyTorch's export of {self.subject}"
        if self.is_per_shape:
            export += ", even one for this very shape"
        return Unsupported(f"{self.engine} cannot run {export} ({cause})")

    def _check_float_layers(self, products: Sequence[Product]) -> None:
        """Raise if the engine has quantised layers that the recipe kept in floats."""
        named = float_layers.names_in(self.graph.facts) if self.graph else None
        if named is None:
            return
        if not named:
            if (note := _NOTHING_MIXED.format(self.subject)) not in self.notes:
                self.notes.append(note)
            return
        kept = len(named)
        float_dtype = self.job.precision.float_dtype
        in_floats = sum(product.layers for product in products if product.dtype == float_dtype)
        if in_floats < kept:
            raise RuntimeError(
                f"options.recipe={self.job.recipe.name} kept {kept} layers in floats, "
                f"but {self.engine} ran only {in_floats} so"
            )

    def _take(self, graph: Graph) -> None:
        """Hold this graph in place of the last, without opening it yet."""
        if self.graph:
            self.graph.entry.release()
        self.graph = graph
        self.notes = list(graph.description.notes)
        self._is_open = False
        self._observed = {}

    def _open_graph(self) -> None:
        assert self.graph
        file = self.graph.entry.folder / self.graph_file
        if not file.exists():
            raise RuntimeError(f"the last pass wrote no {file.name}, which {self.engine} opens")
        self._open(file)
        self._is_open = True

    def is_as_loaded(self) -> bool:
        return not self.is_per_shape

    def facts(self) -> dict[str, str]:
        return self.graph.facts if self.graph else {}

    def model_bytes(self) -> int | None:
        """Return the graph's size, unless a subclass has a ``load`` that may open another file."""
        return self.graph.model_bytes if self.graph and self._has_our_load else None

    @property
    def _has_our_load(self) -> bool:
        return type(self).load.__module__.startswith("duelbench.")

    def _copy_to_profile(self) -> Self:
        """Return a copy in which to open the graph once more, with the engine's profiler on."""
        if not self._has_our_load:
            raise Unsupported(
                f"{type(self).__name__} opens its graph itself, and so without a profiler"
            )
        return copy.copy(self)

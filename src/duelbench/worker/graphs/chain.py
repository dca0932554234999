"""Get the graph at the end of a chain of passes, and build only what the cache lacks."""

import functools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from duelbench.core.abilities import exporter_of
from duelbench.core.inputs import Inputs
from duelbench.protocol.cache import Cache, Entry
from duelbench.protocol.failures import Unavailable
from duelbench.protocol.job import Job
from duelbench.worker.graphs import files, keys, running
from duelbench.worker.graphs.files import Description
from duelbench.worker.graphs.passes import Export, Pass
from duelbench.worker.process import disks, helpers

if TYPE_CHECKING:
    from duelbench.worker.checkpoint import Checkpoint


@dataclass(frozen=True)
class Graph:
    """A chain's result. It stays in the cache until its entry is released."""

    entry: Entry
    description: Description
    #: The tag ``graph_cache``.
    cache_state: str

    @property
    def facts(self) -> dict[str, str]:
        of_cache = {"graph_cache": self.cache_state, "graph_id": self.entry.folder.name}
        return self.description.facts | of_cache

    @property
    def is_traced(self) -> bool:
        """Whether PyTorch's older exporter wrote it."""
        return self.facts["onnx_exporter"] == files.TRACING_EXPORTER

    @property
    def model_bytes(self) -> int:
        return sum(file.stat().st_size for file in files.graph_files(self.entry.folder))

    def copy_to(self, folder: Path) -> None:
        """Copy its files, and raise if they have changed. The cache itself checks only sizes."""
        originals = files.graph_files(self.entry.folder)
        copies = [Path(shutil.copyfile(file, folder / file.name)) for file in originals]
        if files.graph_digest(copies) != self.facts["graph_digest"]:
            raise Unavailable(
                f"the cached graph is damaged; delete {self.entry.folder} to have it built again"
            )


@dataclass(frozen=True, kw_only=True)
class _Link:
    """One pass in a chain, with the place of its result."""

    cache: Cache
    kind: str  # begins the name of the result's folder
    key: keys.Key
    #: Fills an empty folder with the result, and gets the previous link's only if it is called.
    build: Callable[[Path], None]


class Graphs:
    """The graphs of one job's model."""

    def __init__(self, job: Job, home: str, key_of_model: Callable[[], keys.Key]) -> None:
        """Keep them in the cache at ``home``. ``key_of_model`` tells what an export would read."""
        self._job = job
        self._cache = Cache(home, job.cache_limit)
        self._key_of_model = functools.cache(key_of_model)
        self._were_built: list[bool] = []  # of each result that the latest ``get`` needed

    def get(self, export: Export, passes: Sequence[Pass], calibration: Inputs | None) -> Graph:
        """Return what the passes make of the export, one after another."""
        link = self._link_of_export(export)
        for count, step in enumerate(passes, start=1):
            link = self._link_of_pass(step, link, _kind_of(passes[:count]), calibration)
        self._were_built = []
        entry = self._result_of(link)
        return Graph(entry, Description.read(entry.folder), _cache_state(self._were_built))

    def _result_of(self, link: _Link) -> Entry:
        build = disks.naming_a_full_one(self._job)(link.build)
        entry = link.cache.entry(link.kind, link.key, build)
        self._were_built.append(entry.was_built)
        return entry

    def _link_of_export(self, export: Export) -> _Link:
        job = self._job

        def build(target: Path) -> None:
            function = f"{exporter_of(job)}.to_onnx"
            arguments = str(target), export.dtype, export.is_traced, export.shape
            helpers.call(helpers.python_with_pytorch(job), function, job, *arguments)

        key = {"model": self._key_of_model(), "export": asdict(export)}
        return _Link(cache=self._cache, kind="onnx", key=key, build=build)

    def _link_of_pass(
        self, step: Pass, previous: _Link, kind: str, calibration: Inputs | None
    ) -> _Link:
        job = self._job
        if not step.takes_calibration:
            calibration = None
        elif calibration is None:
            raise Unavailable(
                f"the pass {step.name} takes calibration rows, but dtype={job.dtype} has none"
            )

        def build(target: Path) -> None:
            source = self._result_of(previous)
            try:
                running.apply(job, step, source.folder, target, calibration)
            finally:
                source.release()

        # What is made from a graph that is not kept is not kept either.
        cache = previous.cache if step.is_cached else Cache(job.scratch, job.cache_limit)
        key = keys.key_of_pass(job, step, previous.key, calibration)
        return _Link(cache=cache, kind=kind, key=key, build=build)


def graphs_of(checkpoint: "Checkpoint") -> Graphs:
    """Return a checkpoint's graphs, which are kept in ``cache_dir`` where that is safe."""
    job = checkpoint.job
    # No key could cover a checkpoint's own Python, which may import anything.
    home = job.cache_dir if job.cache_dir and not job.trust_remote_code else job.scratch
    return Graphs(job, home, functools.partial(keys.key_of_checkpoint, checkpoint))


def _kind_of(passes: Sequence[Pass]) -> str:
    """Join their names, with each word once, as in ``ort_fused_int8``."""
    words = [word for step in passes for word in step.name.split("_")]
    return "_".join(dict.fromkeys(words))


def _cache_state(were_built: Sequence[bool]) -> str:
    if all(were_built):
        return "cold"
    return "partly warm" if any(were_built) else "warm"

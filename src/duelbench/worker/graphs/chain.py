"""A model's exported graphs, and what engines make of them, from the cache."""

import functools
import hashlib
import json
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from duelbench.catalog import heads
from duelbench.core.abilities import exporter_of
from duelbench.core.inputs import Array, Inputs
from duelbench.protocol.cache import Cache, Entry
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable
from duelbench.worker.process import disks, helpers

if TYPE_CHECKING:
    from duelbench.worker.checkpoint import Checkpoint

ONNX, DESCRIPTION, PROBE = "model.onnx", "export.json", "probe.npz"
#: One ONNX file holds less than 2 GiB. A larger model has its weights beside it.
MOST_INLINE_BYTES = 1_900_000_000
_EXPORTING = ("torch", "transformers", "onnx", "onnxscript", "onnx_ir", "numpy")
#: Variables that begin so could change what those libraries write.
_READ_BY_THEM = ("PYTHON", "TORCH", "PYTORCH", "TRANSFORMERS", "ONNX", "NNCF")
_MOST_PROBE_ERROR = 1e-3


class Export(NamedTuple):
    dtype: str
    is_traced: bool = False  # by PyTorch's older exporter
    shape: str = ""  # BATCHxLENGTH, or empty for any. For a module, the file of its inputs.


@dataclass(frozen=True)
class Conversion:
    """``function(job, source, target, calibration, settings)`` runs in a process of its own.

    It is given two folders and the path of the calibration's inputs, and returns tags.
    """

    kind: str
    function: str
    libraries: tuple[str, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)


class Graph(NamedTuple):
    entry: Entry
    description: dict[str, Any]
    facts: dict[str, str]

    @property
    def files(self) -> list[Path]:
        """Those that an engine reads."""
        return _graph_files(self.entry.folder)

    def copy_to(self, folder: Path) -> None:
        """Raises unless the copies hold what was built. The cache itself checks only sizes."""
        copies = [Path(shutil.copyfile(path, folder / path.name)) for path in self.files]
        if _digest(copies)[:16] != self.facts["graph_digest"]:
            raise Unavailable(
                f"the cached graph is damaged; delete {self.entry.folder} to have it built again"
            )

    @property
    def model_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)


class Graphs:
    def __init__(self, job: Job, home: str, key: Callable[[], Any]) -> None:
        """``key`` tells what the exporter would read."""
        self._job, self._key = job, functools.cache(key)
        self._cache = Cache(home, job.cache_limit)

    def get(self, export: Export, how: Conversion | None, calibration: Inputs | None) -> Graph:
        job, key = self._job, {"model": self._key(), "export": export}
        entries: list[Entry] = []

        def exported() -> Entry:
            @disks.naming_a_full_one(job)
            def write(target: Path) -> None:
                python, function = helpers.python_with_pytorch(job), f"{exporter_of(job)}.to_onnx"
                helpers.call(python, function, job, str(target), *export)
                _describe(target, json.loads((target / DESCRIPTION).read_text()))

            entries.append(self._cache.entry("onnx", key, write))
            return entries[-1]

        @disks.naming_a_full_one(job)
        def convert(target: Path) -> None:
            assert how
            source, rows = exported(), Path(job.scratch, "calibration.npz")
            description = json.loads((source.folder / DESCRIPTION).read_text())
            if calibration:
                calibration.save(rows)
            if description["only_per_shape"]:
                description["has_graph"] = False
            else:
                paths = map(str, (source.folder, target, rows))
                told = helpers.call(sys.executable, how.function, job, *paths, how.settings)
                description["facts"] |= told
            _describe(target, description)
            source.release()

        if how:
            versions = helpers.versions_of(job, how.libraries)
            more = {"how": vars(how), "with": versions, "on": calibration and calibration.digest}
            entries.append(self._cache.entry(how.kind, key | more, convert))
        else:
            exported()
        built, entry = [one.was_built for one in entries], entries[-1]
        description = json.loads((entry.folder / DESCRIPTION).read_text())
        state = "cold" if all(built) else "partly warm" if any(built) else "warm"
        own = {"graph_cache": state, "graph_id": entry.folder.name}
        return Graph(entry, description, description["facts"] | own)


def _graph_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix not in (".json", ".npz"))


def _describe(folder: Path, description: dict[str, Any]) -> None:
    """Write a new graph's description, with the hash of its files among the tags."""
    description["facts"]["graph_digest"] = _digest(_graph_files(folder))[:16]
    (folder / DESCRIPTION).write_text(json.dumps(description))


def graphs_of(checkpoint: "Checkpoint") -> Graphs:
    # No key could cover a checkpoint's own Python, which may import anything.
    job = checkpoint.job
    home = job.cache_dir if job.cache_dir and not job.trust_remote_code else job.scratch
    return Graphs(job, home, functools.partial(_key_of, checkpoint))


def _key_of(checkpoint: "Checkpoint") -> dict[str, Any]:
    job, python = checkpoint.job, helpers.python_with_pytorch(checkpoint.job)
    return {
        "files": checkpoint.files.facts.get("model_commit") or _digest(_files_of(checkpoint)),
        "model": [job.config, job.weights, job.seed, job.task, checkpoint.head.unpooled_tokens],
        "variables": {n: v for n, v in job.env.items() if n.startswith(_READ_BY_THEM)},
        "libraries": helpers.versions_of(job, _EXPORTING)
        if python == sys.executable
        else helpers.call(python, f"{helpers.__name__}.versions_of", job, _EXPORTING),
        "duelbench": _digest(
            [Path(heads.__file__), *sorted(Path(__file__).parents[1].rglob("*.py"))]
        ),
    }


def _files_of(checkpoint: "Checkpoint") -> list[Path]:
    """Of a folder, by what they hold: training may write new weights under the same name."""
    if (job := checkpoint.job).config:
        return []
    folder, steps = Path(str(job.source)), checkpoint.head.steps
    settings = (path for level in ("*", "[0-9]_*/*") for path in folder.glob(f"{level}.json"))
    weights = checkpoint.weight_files() if job.weights == "pretrained" else []
    return [*sorted(settings), *weights, *(step.weights for step in steps if step.weights)]


def _digest(files: Iterable[Path]) -> str:
    found = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            found.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return found.hexdigest()


def save_probe(folder: Path, feed: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
    """PyTorch's answer to inputs that the exporter did not see."""
    Inputs((feed, outputs), 1).save(folder / PROBE)


def probe_in(folder: Path) -> tuple[Mapping[str, Array], Mapping[str, Array]]:
    feed, outputs = Inputs.load(str(folder / PROBE)).batches
    return feed, outputs


def check_probe(found: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
    """Before quantising. Afterwards, a graph that is a little wrong would pass for a lossy one."""
    for name, array in expected.items():
        gap = np.linalg.norm(found[name] - array) if found[name].shape == array.shape else np.inf
        if not gap <= _MOST_PROBE_ERROR * np.linalg.norm(array):
            raise RuntimeError(
                f"the float graph's {name} is not PyTorch's, so it was not quantised"
            )

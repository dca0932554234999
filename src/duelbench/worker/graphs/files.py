"""The folder that a pass leaves: the graph's files, their description, and a probe."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

ONNX = "model.onnx"
PROBE = "probe.npz"
_DESCRIPTION = "export.json"
#: Files that end so tell of the graph, and are no part of it.
_SUFFIXES_OF_OTHER_FILES = (".json", ".npz")
#: One ONNX file holds less than 2 GiB. A larger model has its weights beside it.
MOST_INLINE_BYTES = 1_900_000_000
_DIGITS_OF_GRAPH_DIGEST = 16
#: The values of the tag ``onnx_exporter``.
CURRENT_EXPORTER = "dynamo"
TRACING_EXPORTER = "torchscript"
DECODER_BUILDER = "genai"


@dataclass(frozen=True, kw_only=True)
class Description:
    """What the export and the later passes have to say about a graph."""

    facts: dict[str, str]
    notes: list[str]
    has_graph: bool = True
    #: No one graph of this model fits every shape, so each shape needs an export of its own.
    only_per_shape: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Description":
        return cls(**json.loads((folder / _DESCRIPTION).read_text()))

    def write(self, folder: Path) -> None:
        """Write it beside a finished graph, with the hash of that graph among the tags."""
        facts = self.facts | {"graph_digest": graph_digest(graph_files(folder))}
        (folder / _DESCRIPTION).write_text(json.dumps(asdict(replace(self, facts=facts))))


def graph_files(folder: Path) -> list[Path]:
    """Return the files in the folder that an engine reads."""
    return sorted(path for path in folder.iterdir() if path.suffix not in _SUFFIXES_OF_OTHER_FILES)


def is_large(folder: Path) -> bool:
    """Return whether a graph made from this one must have its weights in a file beside it."""
    return sum(file.stat().st_size for file in folder.iterdir()) > MOST_INLINE_BYTES


def graph_digest(files: Iterable[Path]) -> str:
    """Return the tag ``graph_digest`` of a graph with these files."""
    return digest_of(files)[:_DIGITS_OF_GRAPH_DIGEST]


def digest_of(files: Iterable[Path]) -> str:
    """Return a hash of the files' names and contents, in the order given."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()

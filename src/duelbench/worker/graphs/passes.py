"""The passes of which a graph is a chain, as values.

A chain begins with an ``Export`` from PyTorch. Each ``Pass`` after it reads the graph before it,
and writes another. ``chain.py`` runs them, and caches each one's result.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_NAME = re.compile(r"[a-z0-9_]+")
_FUNCTION = re.compile(r"\w+(\.\w+)+")


@dataclass(frozen=True)
class Export:
    """The first pass of every chain, which writes PyTorch's model as an ONNX graph."""

    dtype: str
    #: Use PyTorch's older exporter, which traces the model, without trying the current one.
    is_traced: bool = False
    #: BATCHxLENGTH, or empty for any shape. For a module, the file that holds its inputs.
    shape: str = ""


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One change to a graph, such as fusing or quantising it. See docs/reference/engines.md.

    ``function(source, target, **settings)`` runs in a process of its own. It reads the graph in
    the folder ``source``, writes the new one into the empty folder ``target``, and may return tags.
    It is given no job, so that all that it knows is declared here, and so is in its key.
    """

    #: It becomes part of the tag ``graph_id``.
    name: str
    #: By its full name, so that a worker need not import the libraries that it uses.
    function: str
    #: Keyword arguments of the function, as values that JSON can hold.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: The packages whose versions decide a built-in pass's result. For a user's, all count.
    libraries: Sequence[str] = ()
    #: Files of data that the function reads. What they hold is in its key.
    files: Sequence[str | Path] = ()
    #: The function also gets ``calibration``, the ``Inputs`` to calibrate on.
    takes_calibration: bool = False
    #: It looks for patterns that only the older exporter writes.
    needs_tracing: bool = False
    #: Clear this if no key can cover what it depends on. It then runs anew for each setup.
    is_cached: bool = True

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(f"a pass is named {self.name!r}; use small letters, digits and _")
        if not isinstance(self.function, str) or not _FUNCTION.fullmatch(self.function):
            raise ValueError(
                f"the function of the pass {self.name} is {self.function!r}; "
                'name it with its module, as in "mine.prune"'
            )
        try:
            json.dumps(dict(self.settings), sort_keys=True)
        except TypeError as error:
            raise ValueError(
                f"the settings of the pass {self.name} must be plain values: {error}"
            ) from None
        if isinstance(self.files, str | Path):
            raise ValueError(f"the files of the pass {self.name} must be a list of paths")

    @property
    def module(self) -> str:
        """The module that holds its function."""
        return self.function.rpartition(".")[0]

    @property
    def is_built_in(self) -> bool:
        return self.function.startswith("duelbench.")

"""Keep a second framework out of a worker, whose peak of memory would count it."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


@contextlib.contextmanager
def hidden(*packages: str) -> Iterator[None]:
    """Make these packages seem not to be installed.

    TensorFlow imports JAX if it can, and KerasHub imports TensorFlow. Putting None in
    ``sys.modules`` would be shorter, but libraries such as SciPy take that for a module.
    """

    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, fullname: str, *args: Any, **kwargs: Any) -> ModuleSpec | None:
            return None if fullname in packages else super().find_spec(fullname, *args, **kwargs)

    sys.meta_path[:] = [Finder if finder is PathFinder else finder for finder in sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path[:] = [PathFinder if finder is Finder else finder for finder in sys.meta_path]


def import_transformers() -> None:
    """Import transformers, and keep PyTorch out of it where ``USE_TORCH=0`` asks for that.

    transformers 4 reads that variable itself. 5 looks for PyTorch once, as it is imported, and then
    imports it for any config. Other code in this process can still import PyTorch afterwards.
    """
    with hidden(*(["torch"] if os.environ.get("USE_TORCH") == "0" else [])):
        importlib.import_module("transformers")

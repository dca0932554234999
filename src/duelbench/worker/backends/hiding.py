"""Keep a second framework out of a worker, whose peak of memory would count it."""

import contextlib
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

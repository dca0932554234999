"""Let a package offer its backend without importing transformers for a user's own module."""

import importlib
from collections.abc import Callable
from typing import Any

from duelbench.worker.backends.hiding import import_transformers


def offering(package: str, backend: str) -> Callable[[str], Any]:
    """Return a ``__getattr__`` for the package, which imports the backend's class on first use."""

    def attribute(name: str) -> Any:
        if name != backend:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            import_transformers()
            return getattr(importlib.import_module(f"{package}.backend"), name)
        except AttributeError as error:
            # It comes from a broken library, and must not be read as "no such name".
            raise ImportError(str(error)) from error

    return attribute

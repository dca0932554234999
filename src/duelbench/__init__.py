"""Race Transformer models across frameworks and accelerators."""

from typing import TYPE_CHECKING, Any

from duelbench.errors import BadInput, DuelbenchError
from duelbench.version import __version__

if TYPE_CHECKING:
    from duelbench.api import load_results, run, tune

__all__ = ["BadInput", "DuelbenchError", "__version__", "load_results", "run", "tune"]


def __getattr__(name: str) -> Any:
    """Import the Python interface when it is first used.

    Workers import this package too, where Hydra and MLflow may not be installed.
    """
    if name in __all__:
        from duelbench import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

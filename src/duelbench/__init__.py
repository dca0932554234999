"""Race Transformer models across frameworks and accelerators."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duelbench.api import load_results

__all__ = ["load_results"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """On first use: workers import this package where Hydra and MLflow are not installed."""
    if name == "load_results":
        from duelbench.api import load_results

        return load_results
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Outputs of any structure, as a flat mapping from names to tensors."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_ROOT = "output"


def tensors_in(returned: Any, is_tensor: Callable[[Any], bool]) -> dict[str, Any]:
    """Return the tensors in what a model returned. Whatever else it holds is left out.

    Each is named by its path, as ``output.logits`` or ``output.0``.
    """
    return {name: leaf for name, leaf in _leaves(returned, _ROOT) if is_tensor(leaf)}


def is_output_name(name: str) -> bool:
    """Return whether ``tensors_in`` could have given this name."""
    return name.partition(".")[0] == _ROOT


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield each value that is no container, after its path."""
    parts: Any
    if isinstance(value, Mapping):
        parts = value.items()
    elif dataclasses.is_dataclass(value):
        parts = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif isinstance(value, tuple | list):
        parts = enumerate(value)
    else:
        yield path, value
        return
    for name, part in parts:
        yield from _leaves(part, f"{path}.{name}")

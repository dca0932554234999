"""Outputs of any structure, as a flat mapping from names to tensors."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any


def tensors_in(returned: Any, is_tensor: Callable[[Any], bool]) -> dict[str, Any]:
    """By their paths, as ``output.logits`` or ``output.0``. Whatever else it holds is left out."""
    return {name: leaf for name, leaf in _leaves(returned, "output") if is_tensor(leaf)}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    parts: Any
    if isinstance(value, Mapping):
        parts = value.items()
    elif dataclasses.is_dataclass(value):
        parts = ((one.name, getattr(value, one.name)) for one in dataclasses.fields(value))
    elif isinstance(value, tuple | list):
        parts = enumerate(value)
    else:
        yield path, value
        return
    for name, part in parts:
        yield from _leaves(part, f"{path}.{name}")

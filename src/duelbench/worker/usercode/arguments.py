"""A model's arguments as a flat batch of arrays, and back again.

Files, tracers and engines take only arrays. So the containers around them, and the plain values
beside them, travel in the batch as one more array, which holds their outline as JSON.
"""

import dataclasses
import json
import pkgutil
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from duelbench.core.inputs import Array, without_asides
from duelbench.portable.rows import ASIDE
from duelbench.protocol.failures import OwnError
from duelbench.worker.batched import Batch

#: Positional arguments, and those by keyword.
Arguments = tuple[list[Any], dict[str, Any]]
#: Of an outline: a ``name``, a ``kind``, and the ``value``, ``class`` or ``parts`` that it has.
Node = dict[str, Any]

_OUTLINE = ASIDE + "outline"
_PLAIN_TYPES = (type(None), bool, int, float, str)
_DEEPEST = 20
_LONGEST_LAYOUT = 2000
_ALLOWED = (
    "Return tensors, arrays, numbers, strings and None, "
    "alone or in tuples, lists, dicts and dataclasses."
)


def batch_of(returned: Any) -> Batch:
    """Flatten what ``inputs`` returned. A tuple or list is positional, and a dict by keyword."""
    flattener = _Flattener()
    if isinstance(returned, Mapping):
        if others := [key for key in returned if not isinstance(key, str)]:
            raise OwnError(f"its dict has the key {others[0]!r}, which can name no argument.")
        outline = flattener.node_of(dict(returned), "kwargs")
    else:
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        outline = flattener.node_of(values, "args")
    if not flattener.arrays:
        raise OwnError("it returned no tensor or array. Return at least one among the arguments.")
    return flattener.arrays | {_OUTLINE: np.frombuffer(json.dumps(outline).encode(), np.uint8)}


class _Flattener:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        #: By their ids. Attention takes a faster path where its query *is* its key.
        self._tensors: dict[int, tuple[Any, str]] = {}

    def node_of(self, value: Any, name: str, depth: int = 0) -> Node:
        if type(value) in _PLAIN_TYPES:
            return {"kind": "plain", "name": name, "value": value}
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            return {"kind": "tensor", "name": self._keep(value, name)}
        if depth > _DEEPEST:
            raise OwnError(f"{name} lies over {_DEEPEST} containers deep. Does one hold itself?")
        node, parts = _container_of(value, name)
        inner = [(key, self.node_of(part, f"{name}.{key}", depth + 1)) for key, part in parts]
        return node | {"name": name, "parts": inner}

    def _keep(self, tensor: Any, name: str) -> str:
        """Return the name of its array."""
        if id(tensor) not in self._tensors:
            while name in self.arrays:  # the keys 1 and "1" have one path
                name += "_"
            self.arrays[name] = _array_of(name, tensor)
            self._tensors[id(tensor)] = tensor, name
        return self._tensors[id(tensor)][1]


def _container_of(value: Any, name: str) -> tuple[Node, list[tuple[Any, Any]]]:
    """Return what kind of container it is, and its parts with their keys."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return _record_of(value, name), [(field, getattr(value, field)) for field in fields]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _record_of(value, name), list(zip(value._fields, value, strict=True))
    if isinstance(value, tuple | list):
        return {"kind": "tuple" if isinstance(value, tuple) else "list"}, list(enumerate(value))
    if not isinstance(value, Mapping):
        raise OwnError(f"{name} is of type {type(value).__name__}. {_ALLOWED}")
    if others := [key for key in value if type(key) not in _PLAIN_TYPES]:
        raise OwnError(f"{name} has the key {others[0]!r}. Use strings or numbers as keys.")
    return {"kind": "dict"}, list(value.items())


def _record_of(value: Any, name: str) -> Node:
    """Each worker imports the class by its name, and so gets that of its own commit."""
    kind = type(value)
    named = f"{kind.__module__}:{kind.__qualname__}"
    try:
        pkgutil.resolve_name(named)
    except (ImportError, AttributeError, ValueError):
        raise OwnError(
            f"{name} is a {kind.__name__}, which cannot be imported as {named}. "
            "Define the class under that name at the top of its file."
        ) from None
    return {"kind": "record", "class": named}


def _array_of(name: str, value: Any) -> Array:
    """Floats become float32, from which each setup makes its own dtype."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    array = np.asarray(value)
    if "float" in array.dtype.name:
        return array.astype(np.float32, order="C")
    if array.dtype.kind not in "biuc":
        raise OwnError(f"{name} holds {array.dtype}. Return arrays of numbers only.")
    return array.copy(order="C")


class Signature:
    """Puts tensors in the places that the arrays of a batch had among the arguments."""

    def __init__(self, batch: Batch) -> None:
        self.names = list(without_asides(batch))
        outline = _outline_of(batch)
        self.has_containers = any("parts" in part for _, part in outline["parts"])
        self._build = _builder_of(outline)

    def arguments_of(self, tensors: Mapping[str, Any]) -> Arguments:
        """The containers are new each time, since a model may add to them or take from them."""
        built = self._build(tensors)
        return ([], built) if isinstance(built, dict) else (built, {})


def _builder_of(node: Node) -> Callable[[Mapping[str, Any]], Any]:
    kind = node["kind"]
    if kind == "plain":
        return lambda _tensors: node["value"]
    if kind == "tensor":
        return lambda tensors: tensors[node["name"]]
    parts = [(key, _builder_of(part)) for key, part in node["parts"]]
    if kind == "dict":
        return lambda tensors: {key: build(tensors) for key, build in parts}
    if kind == "record":
        record = pkgutil.resolve_name(node["class"])
        return lambda tensors: record(**{key: build(tensors) for key, build in parts})
    sequence = tuple if kind == "tuple" else list
    return lambda tensors: sequence([build(tensors) for _, build in parts])


def _outline_of(batch: Batch) -> Node:
    outline: Node = json.loads(batch[_OUTLINE].tobytes())
    return outline


def _leaves_of(node: Node) -> Iterator[Node]:
    if "parts" not in node:
        yield node
    for _, part in node.get("parts", ()):
        yield from _leaves_of(part)


def plain_values_of(batch: Batch) -> dict[str, str]:
    """Return the arguments that are no tensors by their names, each as Python writes it."""
    leaves = _leaves_of(_outline_of(batch))
    return {leaf["name"]: repr(leaf["value"]) for leaf in leaves if leaf["kind"] == "plain"}


def shapes_of(batch: Batch) -> str:
    arrays = without_asides(batch).items()
    return ", ".join(f"{name} {array.dtype}{list(array.shape)}" for name, array in arrays)


def layout_of(batch: Batch) -> str:
    """Return the shapes and the plain values, in a line that fits into a tag."""
    plain = (f"{name} {value}" for name, value in plain_values_of(batch).items())
    return textwrap.shorten(", ".join([shapes_of(batch), *plain]), _LONGEST_LAYOUT)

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
#: One node of an outline. It has a ``name``, a ``kind``, and a ``value``, ``class`` or ``parts``.
Node = dict[str, Any]

_OUTLINE = ASIDE + "outline"
_PLAIN_TYPES = (type(None), bool, int, float, str)
#: Containers nested more deeply are taken to hold themselves.
_DEEPEST = 20
#: In characters, so that it fits into a tag.
_LONGEST_LAYOUT = 2000
_ALLOWED = (
    "Return tensors, arrays, numbers, strings and None, "
    "alone or in tuples, lists, dicts and dataclasses."
)


def batch_of(returned: Any) -> Batch:
    """Flatten what ``inputs`` returned. A tuple or list is positional, and a dict by keyword."""
    flattener = _Flattener()
    if isinstance(returned, Mapping):
        bad_keys = [key for key in returned if not isinstance(key, str)]
        if bad_keys:
            raise OwnError(f"its dict has the key {bad_keys[0]!r}, which can name no argument.")
        outline = flattener.node_of(dict(returned), "kwargs")
    else:
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        outline = flattener.node_of(values, "args")
    if not flattener.arrays:
        raise OwnError("it returned no tensor or array. Return at least one among the arguments.")
    return flattener.arrays | {_OUTLINE: np.frombuffer(json.dumps(outline).encode(), np.uint8)}


class _Flattener:
    """Makes an outline of the arguments, and gathers their tensors in ``arrays``."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        #: Each tensor with its array's name, by its id. One that is given twice has to stay one
        #: object, since attention takes a faster path where its query *is* its key.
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
        """Keep the tensor's values unless they are kept already, and return their array's name."""
        if id(tensor) not in self._tensors:
            while name in self.arrays:  # the keys 1 and "1" have one path
                name += "_"
            self.arrays[name] = _array_of(name, tensor)
            self._tensors[id(tensor)] = tensor, name  # held, so that no other object gets its id
        _, kept_name = self._tensors[id(tensor)]
        return kept_name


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
    bad_keys = [key for key in value if type(key) not in _PLAIN_TYPES]
    if bad_keys:
        raise OwnError(f"{name} has the key {bad_keys[0]!r}. Use strings or numbers as keys.")
    return {"kind": "dict"}, list(value.items())


def _record_of(value: Any, name: str) -> Node:
    """Return the node of a dataclass or a named tuple.

    Each worker imports the class by its name, and so gets that of its own commit.
    """
    record_class = type(value)
    import_name = f"{record_class.__module__}:{record_class.__qualname__}"
    try:
        pkgutil.resolve_name(import_name)
    except (ImportError, AttributeError, ValueError):
        raise OwnError(
            f"{name} is a {record_class.__name__}, which cannot be imported as {import_name}. "
            "Define the class under that name at the top of its file."
        ) from None
    return {"kind": "record", "class": import_name}


def _array_of(name: str, value: Any) -> Array:
    """Return a copy of a tensor or array. Floats become float32, which each setup converts."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if value.is_floating_point():  # NumPy has no bfloat16
            value = value.float()
    array = np.asarray(value)
    if "float" in array.dtype.name:
        return array.astype(np.float32, order="C")
    if array.dtype.kind not in "biuc":  # booleans, integers or complex numbers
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
        """Return the model's arguments, with these tensors in them.

        The containers are new each time, since a model may add to them or take from them.
        """
        built = self._build(tensors)
        return ([], built) if isinstance(built, dict) else (built, {})


def _builder_of(node: Node) -> Callable[[Mapping[str, Any]], Any]:
    """Return a function that builds the node's value from the tensors by their names."""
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
    """Return each array's name, dtype and shape, in one line."""
    arrays = without_asides(batch).items()
    return ", ".join(f"{name} {array.dtype}{list(array.shape)}" for name, array in arrays)


def layout_of(batch: Batch) -> str:
    """Return the shapes and the plain values, in a line that fits into a tag."""
    plain = (f"{name} {value}" for name, value in plain_values_of(batch).items())
    return textwrap.shorten(", ".join([shapes_of(batch), *plain]), _LONGEST_LAYOUT)

"""Look things up in an ONNX graph, and change its constants."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from duelbench.core.inputs import Array


class Graph:
    """A model's graph, with an index of who writes and who reads each tensor."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self.constants = {constant.name: constant for constant in model.graph.initializer}
        self.outputs = [output.name for output in model.graph.output]
        self.writers = {name: node for node in self.nodes for name in node.output}
        self._readers: dict[str, list[Any]] = defaultdict(list)
        for node in self.nodes:
            for name in names_read_by(node):
                self._readers[name].append(node)

    def is_read_only_by(self, tensor: str, nodes: list[Any]) -> bool:
        """Return whether nothing but these nodes depends on the tensor's values."""
        readers = [reader for reader in self._readers[tensor] if reader.op_type != "Shape"]
        are_among_them = all(any(reader is node for node in nodes) for reader in readers)
        return are_among_them and tensor not in self.outputs

    def relu_after(self, node: Any) -> Any:
        """Return the Relu that alone reads the node's output, or None."""
        relus = [reader for reader in self._readers[node.output[0]] if reader.op_type == "Relu"]
        return relus[0] if relus and self.is_read_only_by(node.output[0], relus[:1]) else None

    def has_constant(self, node: Any, index: int) -> bool:
        return index < len(node.input) and node.input[index] in self.constants

    def constant(self, node: Any, index: int) -> Array:
        """Return the values of that input of the node."""
        return np.asarray(numpy_helper.to_array(self.constants[node.input[index]]))

    def set_constant(self, node: Any, index: int, values: Array) -> None:
        """Give that input of the node new values. Other nodes that shared it keep the old ones."""
        name = node.input[index]
        if len(self._readers[name]) == 1:
            self.constants[name].CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))
        else:
            self._redirect(node, index, self.add_constant(f"{name}_{len(self.constants)}", values))

    def add_constant(self, name: str, values: Array) -> str:
        """Add a constant to the graph, and return its name."""
        constant = self.model.graph.initializer.add()
        constant.CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))
        self.constants[name] = constant
        return name

    def insert_before(self, readers: list[Any], operator: str, *constants: str) -> None:
        """Pass the first input of these nodes through an operator. Its other readers bypass it."""
        tensor = readers[0].input[0]
        output = f"{tensor}_{operator}_{len(self.nodes)}"
        place = next(place for place, node in enumerate(self.nodes) if node is readers[0])
        new_node = onnx.helper.make_node(operator, [tensor, *constants], [output], output)
        self.model.graph.node.insert(place, new_node)
        new_node = self.model.graph.node[place]  # the graph holds a copy
        self.nodes.insert(place, new_node)
        self.writers[output] = new_node
        for name in new_node.input:
            self._readers[name].append(new_node)
        for reader in readers:
            self._redirect(reader, 0, output)

    def _redirect(self, node: Any, index: int, tensor: str) -> None:
        former_readers = self._readers[node.input[index]]
        del former_readers[[reader is node for reader in former_readers].index(True)]
        node.input[index] = tensor
        self._readers[tensor].append(node)


def names_read_by(node: Any) -> Iterator[str]:
    """Yield the names of the node's inputs, and all that its branches or its loop's body read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner_node in attribute.g.node:
            yield from names_read_by(inner_node)


def attributes_of(node: Any) -> dict[str, Any]:
    return {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}

"""The layers that a quantiser reaches: products of an activation with constant weights."""

import ast
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from duelbench.core.inputs import Array
from duelbench.worker.backends.ort.recipes.graph import Graph, attributes_of

#: In a node's metadata, PyTorch's current exporter lists the modules that the node lies in.
_MODULES_OF_A_NODE = "pkg.torch.onnx.name_scopes"


@dataclass(frozen=True, eq=False)
class Layer:
    """A linear layer, a convolution, or the three linear layers inside a fused attention."""

    graph: Graph
    node: Any

    @property
    def is_convolution(self) -> bool:
        return bool(self.node.op_type == "Conv")

    @property
    def products(self) -> int:
        """How many it counts for in a tag, as in ``int8_products``."""
        return 3 if self.node.op_type == "Attention" else 1

    @property
    def trailing_axes(self) -> int:
        """How many axes of its input and its output come after that of the channels."""
        return len(self._stored_shape) - 2

    @property
    def inputs_for_an_output(self) -> int:
        """How many multiplications one value of its output takes."""
        if self.node.op_type == "Attention":
            return self._stored_shape[1]  # its weights make three values for each that it returns
        return (
            int(np.prod(self._stored_shape[1:]))
            if self._has_outputs_first
            else self._stored_shape[0]
        )

    @property
    def name(self) -> str:
        """The name of its module in PyTorch, as far as the export has kept that."""
        return self._name_in_export().removeprefix("model.")

    def weights(self) -> Array:
        """Return them with the axes (group, output channel, input channel, place in the kernel)."""
        stored = self.graph.constant(self.node, 1)
        by_output = stored if self._has_outputs_first else stored.T
        groups = attributes_of(self.node).get("group", 1)
        outputs, inputs = by_output.shape[:2]
        return by_output.reshape(groups, outputs // groups, inputs, -1)

    def as_stored(self, weights: Array) -> Array:
        """Return weights with the axes of ``weights`` in the form that the node takes."""
        if self._has_outputs_first:
            return weights.reshape(self._stored_shape)
        return weights[0, :, :, 0].T

    def scale_inputs(self, factors: Array) -> None:
        """Multiply the weights of each input channel by its factor."""
        weights = self.weights()
        scaled = weights * factors.reshape(len(weights), 1, -1, 1)
        self.graph.set_constant(self.node, 1, self.as_stored(scaled))

    def scale_outputs(self, factors: Array) -> None:
        """Multiply the weights of each output channel by its factor."""
        weights = self.weights()
        scaled = weights * factors.reshape(len(weights), -1, 1, 1)
        self.graph.set_constant(self.node, 1, self.as_stored(scaled))

    @property
    def _stored_shape(self) -> list[int]:
        return list(self.graph.constants[self.node.input[1]].dims)

    @property
    def _has_outputs_first(self) -> bool:
        return self.is_convolution or bool(attributes_of(self.node).get("transB"))

    def _name_in_export(self) -> str:
        node = self.node
        module, found, _ = node.input[1].rpartition(".weight")
        if found:
            return str(module)
        for entry in node.metadata_props:
            if entry.key == _MODULES_OF_A_NODE:
                *modules, _operator = ast.literal_eval(entry.value)
                if any(modules):
                    return str(modules[-1])
        # The older exporter writes paths. A fused node has lost its own, but not its output's.
        for path in (node.name, node.output[0]):
            if module := path.rpartition("/")[0].strip("/"):
                return str(module.replace("/", "."))
        return str(node.name)


def layers_of(graph: Graph, operators: Collection[str]) -> list[Layer]:
    """Return the graph's layers with one of these operators, in the order in which they run."""
    nodes = [node for node in graph.nodes if node.op_type in operators]
    return [Layer(graph, node) for node in nodes if is_layer(graph, node)]


def is_layer(graph: Graph, node: Any) -> bool:
    """Return whether a product multiplies the channels of an activation with float weights."""
    if graph.has_constant(node, 0) or not graph.has_constant(node, 1):
        return False
    weights = graph.constants[node.input[1]]
    has_matrix = node.op_type == "Conv" or len(weights.dims) == 2
    is_float = weights.data_type == onnx.TensorProto.FLOAT
    return has_matrix and is_float and not attributes_of(node).get("transA")

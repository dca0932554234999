"""A graph's layers: the products of an activation with constant weights."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from duelbench.core.inputs import Array

#: For each kind of convolution, the axes of its weights that count the output channels.
_OUTPUT_AXES_OF_CONVOLUTIONS = {
    "Convolution": (0,),
    "GroupConvolution": (0, 1),
    "ConvolutionBackpropData": (1,),
    "GroupConvolutionBackpropData": (0, 2),
}
#: Steps that may stand between a product and the addition of its bias.
_MOST_STEPS_TO_A_BIAS = 2


@dataclass(frozen=True, eq=False)
class Layer:
    """A linear layer or a convolution."""

    node: Any

    @property
    def is_linear(self) -> bool:
        return bool(self.node.get_type_name() == "MatMul")

    @property
    def weights(self) -> Array:
        return np.asarray(self.node.input_value(1).node.data)

    @property
    def output_axes(self) -> tuple[int, ...]:
        """The axes of its weights that count the output channels."""
        if self.is_linear:
            return (0,) if self.node.get_attributes()["transpose_b"] else (1,)
        return _OUTPUT_AXES_OF_CONVOLUTIONS[self.node.get_type_name()]

    @property
    def input_axes(self) -> tuple[int, ...]:
        """The other axes of its weights, along which one output is summed."""
        return tuple(axis for axis in range(self.weights.ndim) if axis not in self.output_axes)

    @property
    def multiplications_per_output(self) -> int:
        return math.prod(self.weights.shape[axis] for axis in self.input_axes)

    @property
    def matrix(self) -> Array:
        """A linear layer's weights, with the axes (output channel, input channel)."""
        return self.weights if self.output_axes == (0,) else self.weights.T

    @property
    def name(self) -> str:
        """The name of its module in PyTorch, or else the name of its node in the graph."""
        return _name_in_export(self.node).removeprefix("model.")

    def scale_inputs(self, factors: Array) -> None:
        """Multiply a linear layer's weights for each input channel by that channel's factor."""
        scaled = ops.constant(self.weights * np.expand_dims(factors, self.output_axes))
        scaled.friendly_name = self.node.input_value(1).node.friendly_name
        self.node.input(1).replace_source_output(scaled.output(0))


@dataclass(frozen=True, eq=False)
class Group:
    """Layers of one kind that read the same activation, such as queries, keys and values.

    That activation is rounded once, so they are smoothed together, and stay in floats together.
    """

    layers: tuple[Layer, ...]

    @property
    def is_linear(self) -> bool:
        return self.layers[0].is_linear

    @property
    def activation(self) -> Any:
        return self.layers[0].node.input_value(0)

    def read_from(self, node: Any) -> None:
        """Have the layers read this node's output, in place of their activation."""
        for layer in self.layers:
            layer.node.input(0).replace_source_output(node.output(0))


def groups_of(model: Any) -> list[Group]:
    """Return the model's layers by their activations, in the order in which they run."""
    layers_by_activation: dict[tuple[str, int, bool], list[Layer]] = {}
    for node in model.get_ordered_ops():
        if _is_layer(node):
            layer, activation = Layer(node), node.input_value(0)
            key = activation.node.name, activation.index, layer.is_linear
            layers_by_activation.setdefault(key, []).append(layer)
    return [Group(tuple(layers)) for layers in layers_by_activation.values()]


def products_of_activations(model: Any) -> list[Any]:
    """Return the nodes that multiply two matrices of which neither is constant, as in attention."""
    return [
        node
        for node in model.get_ordered_ops()
        if node.get_type_name() == "MatMul" and not _constants_read_by(node)
    ]


def _is_layer(node: Any) -> bool:
    kind = node.get_type_name()
    if kind != "MatMul" and kind not in _OUTPUT_AXES_OF_CONVOLUTIONS:
        return False
    weights = node.input_value(1)
    if weights.node.get_type_name() != "Constant" or weights.element_type != ov.Type.f32:
        return False
    if kind == "MatMul":
        return len(weights.shape) == 2 and not node.get_attributes()["transpose_a"]
    return True


def _constants_read_by(node: Any) -> list[Any]:
    sources = [value.node for value in node.input_values()]
    return [source for source in sources if source.get_type_name() == "Constant"]


def _name_in_export(node: Any) -> str:
    """Look for the module's name on the weights, and then on the bias.

    The exporters give transposed weights a number for a name, but leave the bias its own. They
    also merge equal constants, so the name of one with several readers may be another module's.
    """
    step = node
    for _ in range(1 + _MOST_STEPS_TO_A_BIAS):
        for constant in _constants_read_by(step):
            module, _, parameter = constant.friendly_name.rpartition(".")
            is_its_own = len(constant.output(0).get_target_inputs()) == 1
            if module and is_its_own and parameter.startswith("weight" if step is node else "bias"):
                return str(module)
        readers = [port.get_node() for port in step.output(0).get_target_inputs()]
        if len(readers) != 1 or readers[0].get_type_name() not in ("Add", "Multiply"):
            break
        step = readers[0]
    return str(node.friendly_name).removesuffix("/WithoutBiases")

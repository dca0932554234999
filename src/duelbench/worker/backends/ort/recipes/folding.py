"""Scale the channels of a layer's input at no cost, through the constants that make it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from duelbench.core.inputs import Array
from duelbench.worker.backends.ort.recipes.graph import Graph, attributes_of
from duelbench.worker.backends.ort.recipes.layers import Layer, is_layer

#: Multiplies each channel of a tensor by its factor, which must be positive.
Fold = Callable[[Array], None]

#: Which inputs of each normalisation are its gain and its bias.
_GAIN_AND_BIAS = {
    "LayerNormalization": (1, 2),
    "SkipLayerNormalization": (2, 3),
    "EmbedLayerNormalization": (5, 6),
}
_BIAS_OF_A_LAYER = 2


def fold_for(graph: Graph, layers: Sequence[Layer], width: int) -> Fold | None:
    """Return how to scale the input of these layers, which has ``width`` channels, in place.

    That is None if anything else reads it, such as a residual sum, or no constant can do it.
    """
    tensor, readers = layers[0].node.input[0], [layer.node for layer in layers]
    axes = layers[0].trailing_axes
    biases: list[tuple[Any, int]] = []  # which were passed on the way back
    while tensor in graph.writers and graph.is_read_only_by(tensor, readers):
        node = graph.writers[tensor]
        if tensor != node.output[0]:
            return None
        if node.op_type == "Relu" or (node.op_type == "MaxPool" and axes):
            tensor = node.input[0]
        elif node.op_type == "Add" and not axes and (found := _vectors(graph, node, (0, 1), width)):
            biases += found
            tensor = node.input[1 - found[0][1]]
        else:
            return _fold_into(graph, node, biases, axes, width)
        readers = [node]
    return None


def _fold_into(
    graph: Graph, node: Any, biases: list[tuple[Any, int]], axes: int, width: int
) -> Fold | None:
    """Return how to scale the node's output, and the biases that are added to it later."""
    if node.op_type in _GAIN_AND_BIAS:
        indices = _given(node, _GAIN_AND_BIAS[node.op_type])
        vectors = _vectors(graph, node, indices, width)
        if axes or len(vectors) < len(indices):
            return None
        return functools.partial(_scale, graph, None, vectors + biases)
    if node.op_type not in ("MatMul", "Gemm", "Conv", "Attention") or not is_layer(graph, node):
        return None
    layer = Layer(graph, node)
    is_attention = node.op_type == "Attention"
    indices = _given(node, [_BIAS_OF_A_LAYER])
    own_bias = _vectors(graph, node, indices, 3 * width if is_attention else width)
    if layer.trailing_axes != axes or len(own_bias) < len(indices):
        return None
    if not is_attention:
        return functools.partial(_scale, graph, layer, own_bias + biases)
    if biases or any(node.output[1:]) or "qkv_hidden_sizes" in attributes_of(node):
        return None

    def scale_values(factors: Array) -> None:
        """Attention averages its values, which come after the queries and the keys."""
        _scale(graph, layer, own_bias, np.concatenate([np.ones(2 * width, np.float32), factors]))

    return scale_values


def _scale(
    graph: Graph, layer: Layer | None, vectors: list[tuple[Any, int]], factors: Array
) -> None:
    if layer:
        layer.scale_outputs(factors)
    for node, index in vectors:
        graph.set_constant(node, index, graph.constant(node, index) * factors)


def _given(node: Any, indices: Sequence[int]) -> list[int]:
    """Return those of these optional inputs that the node has."""
    return [index for index in indices if index < len(node.input) and node.input[index]]


def _vectors(graph: Graph, node: Any, indices: Sequence[int], width: int) -> list[tuple[Any, int]]:
    """Return those of these inputs that are constants with one value for each channel."""
    return [
        (node, index)
        for index in indices
        if graph.has_constant(node, index) and graph.constant(node, index).shape == (width,)
    ]

"""Prepare a smoothed graph for the quantiser that calibrates its scales."""

from collections import defaultdict
from typing import Any

from duelbench.core.inputs import Inputs
from duelbench.worker.backends.ort.recipes import channels, rows
from duelbench.worker.backends.ort.recipes.graph import Graph
from duelbench.worker.backends.ort.recipes.layers import Layer
from duelbench.worker.backends.ort.recipes.rounding import Rounding
from duelbench.worker.backends.ort.recipes.steps import Steps

#: Multiplications for finding the means of the channels, which need few rows.
_MOST_WORK = 1e11
#: With one input it is a copy. Unlike an Identity it stays, so a session fuses nothing across it.
_BARRIER = "Sum"
#: After one of these, a tensor no longer holds the integers of a convolution before it.
_ARITHMETIC = ("Add", "Mul", "MatMul", "Gemm", "Conv")


def prepare(
    graph: Graph,
    in_int8: list[Layer],
    in_floats: list[Layer],
    rounding: Rounding,
    calibration: Inputs,
) -> list[Any]:
    """Change the graph so that rounding harms it less, and return the nodes to quantise."""
    _correct_biases(graph, in_int8, rounding, calibration)
    _spare_other_readers(graph, in_int8)
    _keep_apart(graph, in_int8, in_floats)
    return [layer.node for layer in in_int8] + _relus_of_convolutions(graph, in_int8)


def _correct_biases(
    graph: Graph, layers: list[Layer], rounding: Rounding, calibration: Inputs
) -> None:
    """Take from each convolution's bias what the rounding of its weights will add on average.

    Its inputs are mostly positive, so those errors shift a whole channel and do not average out.
    """
    convolutions = [
        layer for layer in layers if layer.is_convolution and graph.has_constant(layer.node, 2)
    ]
    if not convolutions:
        return
    all_rows = rows.rows_of(graph, calibration)
    steps = Steps(graph, layers, all_rows[0])
    chosen_rows = rows.affordable(all_rows, sum(steps.work.values()), _MOST_WORK)
    for layer, observed in channels.observe(steps, chosen_rows).items():
        if layer in convolutions:
            errors = rounding.rounded_weights(layer) - layer.weights()
            means = observed.mean.mean(axis=0).reshape(len(errors), 1, -1, 1)
            shifts = (errors * means).sum(axis=(2, 3)).ravel()
            graph.set_constant(layer.node, 2, graph.constant(layer.node, 2) - shifts)


def _spare_other_readers(graph: Graph, layers: list[Layer]) -> None:
    """Give the layers an input of their own, wherever a residual sum or a float layer shares it.

    The quantiser would hand the rounded tensor to all its readers. A session drops the Identity.
    """
    readers_by_input = defaultdict(list)
    for layer in layers:
        readers_by_input[layer.node.input[0]].append(layer.node)
    for tensor, readers in readers_by_input.items():
        if not graph.is_read_only_by(tensor, readers):
            graph.insert_before(readers, "Identity")


def _keep_apart(graph: Graph, in_int8: list[Layer], in_floats: list[Layer]) -> None:
    """Stop a session from running a layer in the type of its neighbours.

    It would quantise a float layer that lies between two rounded tensors. And it would run an int8
    linear layer in floats, if a Relu follows whose output is not rounded.
    """
    int8_nodes = [layer.node for layer in in_int8]
    rounded_outputs = {layer.node.output[0] for layer in in_int8 if layer.is_convolution}
    for layer in in_floats:
        if _origin_of(graph, layer.node.input[0]) in rounded_outputs:
            graph.insert_before([layer.node], _BARRIER)
    for layer in in_int8:
        relu = None if layer.is_convolution else graph.relu_after(layer.node)
        if relu is not None and not graph.is_read_only_by(relu.output[0], int8_nodes):
            graph.insert_before([relu], _BARRIER)


def _origin_of(graph: Graph, tensor: str) -> str:
    """Follow a tensor back to the last arithmetic, past pooling, reshaping and activations."""
    while (node := graph.writers.get(tensor)) and node.input and node.op_type not in _ARITHMETIC:
        tensor = node.input[0]
    return tensor


def _relus_of_convolutions(graph: Graph, layers: list[Layer]) -> list[Any]:
    """Return the Relus that become part of a convolution, whose range then has no negative half."""
    relus = [graph.relu_after(layer.node) for layer in layers if layer.is_convolution]
    return [relu for relu in relus if relu is not None and relu.name]

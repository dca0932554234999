"""The pass that quantises a smoothed graph."""

from pathlib import Path

from duelbench.core.inputs import Inputs
from duelbench.worker.backends.ort import float_graph, quantize
from duelbench.worker.backends.ort.recipes import harm, static
from duelbench.worker.backends.ort.recipes.graph import Graph
from duelbench.worker.backends.ort.recipes.layers import Layer, layers_of
from duelbench.worker.backends.ort.recipes.rounding import Rounding
from duelbench.worker.graphs import float_layers


def quantize_smoothed(
    source: Path,
    target: Path,
    weight_bits: int,
    is_static: bool,
    is_mixed: bool,
    calibration: Inputs,
) -> dict[str, str]:
    """Write the graph in int8. If ``is_mixed``, the most harmful layers stay in floats."""
    rounding = Rounding(weight_bits=weight_bits, is_static=is_static)
    graph = Graph(float_graph.load_checked(source))
    layers = layers_of(graph, rounding.operators)
    for layer in layers:  # the quantiser is told which nodes to take by their names
        layer.node.name = layer.node.name or layer.node.output[0]
    tags = {}
    in_floats: list[Layer] = []
    if is_mixed:
        in_floats = harm.layers_to_keep_in_floats(graph, layers, rounding, calibration)
        tags = float_layers.tags_for(layer.name for layer in in_floats)
    if not is_static:
        left_out = [layer.node for layer in in_floats]
        return tags | quantize.write_per_call(graph.model, source, target, weight_bits, left_out)
    in_int8 = [layer for layer in layers if layer not in in_floats]
    nodes = static.prepare(graph, in_int8, in_floats, rounding, calibration)
    return tags | quantize.write_calibrated(
        graph.model, source, target, weight_bits, calibration, nodes
    )

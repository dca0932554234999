"""The pass that moves the outliers of each layer's input into its weights."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from duelbench.catalog.recipes import SMOOTH
from duelbench.core.inputs import Inputs
from duelbench.worker.backends.ort import float_graph
from duelbench.worker.backends.ort.recipes import alphas, channels, folding, rows
from duelbench.worker.backends.ort.recipes.channels import Channels
from duelbench.worker.backends.ort.recipes.graph import Graph
from duelbench.worker.backends.ort.recipes.layers import Layer, layers_of
from duelbench.worker.backends.ort.recipes.rounding import Rounding
from duelbench.worker.backends.ort.recipes.steps import Steps

#: Multiplications for observing the rows: 4,700 tokens of BERT-base, or a hundred of ResNet-50's
#: images.
_MOST_WORK = 4e11
#: A scale that cannot be folded costs time in each call, so it has to remove this share of its
#: layers' squared error.
_LEAST_GAIN_UNFOLDED = 0.2


def smooth(
    source: Path, target: Path, weight_bits: int, is_static: bool, calibration: Inputs
) -> dict[str, str]:
    """Write a float graph that computes the same, and loses less to its quantiser."""
    rounding = Rounding(weight_bits=weight_bits, is_static=is_static)
    graph = Graph(float_graph.load(source))
    observed = _observe(graph, layers_of(graph, rounding.operators), calibration)
    smoothed = 0
    # From the last to the first, since folding changes the weights of the layer before.
    for layers in reversed(_grouped_by_input(observed)):
        if _smooth_input_of(graph, layers, observed[layers[0]], rounding):
            smoothed += sum(layer.products for layer in layers)
    float_graph.save(graph.model, source, target)
    products = sum(layer.products for layer in observed)
    return {"recipe": SMOOTH.name, "smoothed_products": f"{smoothed} of {products}"}


def _observe(graph: Graph, layers: list[Layer], calibration: Inputs) -> dict[Layer, Channels]:
    if not layers:
        return {}
    all_rows = rows.rows_of(graph, calibration)
    steps = Steps(graph, layers, all_rows[0])
    return channels.observe(steps, rows.affordable(all_rows, sum(steps.work.values()), _MOST_WORK))


def _grouped_by_input(layers: Mapping[Layer, Channels]) -> list[list[Layer]]:
    """Put layers together that read the same channels, as queries, keys and values do."""
    groups = defaultdict(list)
    for layer in layers:
        groups[layer.node.input[0], layer.trailing_axes].append(layer)
    return list(groups.values())


def _smooth_input_of(
    graph: Graph, layers: list[Layer], observed: Channels, rounding: Rounding
) -> bool:
    """Smooth the input that these layers share, if that helps them. Return whether it does."""
    fold = folding.fold_for(graph, layers, width=observed.peaks.shape[1])
    scales = alphas.best_scales(layers, observed, rounding, 0 if fold else _LEAST_GAIN_UNFOLDED)
    if scales is None:
        return False
    for layer in layers:
        layer.scale_inputs(scales)
    if fold:
        fold(1 / scales)
    else:
        first = layers[0]
        factors = (1 / scales).reshape(-1, *[1] * first.trailing_axes)
        constant = graph.add_constant(f"{first.node.output[0]}_smoothing", factors)
        graph.insert_before([layer.node for layer in layers], "Mul", constant)
    return True

"""The pass that moves outliers from each linear layer's activation into its weights."""

from pathlib import Path
from typing import Any

import openvino.opset13 as ops
from openvino.passes import ConstantFolding, Manager

from duelbench.core.inputs import Inputs
from duelbench.worker.backends.openvino import convert, float_graph
from duelbench.worker.backends.openvino.recipes.alphas import best_scales
from duelbench.worker.backends.openvino.recipes.layers import groups_of
from duelbench.worker.backends.openvino.recipes.observing import observe


def smooth(source: Path, target: Path, weight_bits: int, calibration: Inputs) -> dict[str, str]:
    """Write a float graph that gives the same outputs, and loses less by being quantised.

    Convolutions are left as they are. Many of their channels are silent on most images, so
    smoothing magnifies those, and they are clipped on the next image that wakes them.
    """
    model = float_graph.read_checked(source)
    _fold_constants(model)
    all_groups = groups_of(model)
    groups = [group for group in all_groups if group.is_linear]
    observations = observe(model, groups, float_graph.feeds_of(model, calibration))
    smoothed_layers = 0
    for group, observed in zip(groups, observations, strict=True):
        scales = best_scales(group, observed, weight_bits)
        if scales is None:
            continue
        # Compiling merges this product into the step that rounds the activation.
        group.read_from(ops.multiply(group.activation, 1 / scales))
        for layer in group.layers:
            layer.scale_inputs(scales)
        smoothed_layers += len(group.layers)
    convert.save(model, target)
    all_layers = sum(len(group.layers) for group in all_groups)
    return {"smoothed_products": f"{smoothed_layers} of {all_layers}"}


def _fold_constants(model: Any) -> None:
    """Turn weights that the graph first transposes or reshapes into plain constants."""
    manager = Manager()
    manager.register_pass(ConstantFolding())
    manager.run_passes(model)

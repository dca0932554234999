"""How NNCF rounds under these recipes, so that they can foresee it."""

import numpy as np

from duelbench.core.inputs import Array
from duelbench.worker.backends.openvino.recipes.layers import Layer

#: An activation has one range for all its channels, which is divided into so many steps.
STEPS_OF_AN_ACTIVATION = 255


def largest_weight(weight_bits: int) -> int:
    """Return the integer that the largest weight of each output channel becomes."""
    return int(2 ** (weight_bits - 1) - 1)


def rounded_weights(layer: Layer, weight_bits: int) -> Array:
    """Return the floats that the layer's integer weights will stand for."""
    peaks = np.abs(layer.weights).max(axis=layer.input_axes, keepdims=True)
    steps = np.where(peaks > 0, peaks, 1) / largest_weight(weight_bits)
    return np.asarray(np.round(layer.weights / steps) * steps, np.float32)


def range_with_exact_zero(lowest: float, highest: float) -> tuple[float, float]:
    """Shift a range by less than a step, so that 0 is one of the values that it rounds to."""
    step = (highest - lowest) / STEPS_OF_AN_ACTIVATION
    if step == 0:
        return lowest, highest
    start = round(lowest / step) * step
    return start, start + STEPS_OF_AN_ACTIVATION * step

"""How ONNX Runtime's quantisers round, so that a recipe can foresee it."""

from dataclasses import dataclass

import numpy as np

from duelbench.core.inputs import Array
from duelbench.worker.backends.ort.recipes.layers import Layer

#: An activation's range, which always holds zero, is divided into so many steps.
_STEPS_OF_AN_ACTIVATION = 255
#: The largest integer that a weight may become, by its bits.
_LARGEST_WEIGHT = {7: 64, 8: 127}
#: The quantiser gives a fused attention's weights so many bits, on any processor.
_BITS_IN_ATTENTION = 7
_SMALLEST_STEP = np.finfo(np.float32).tiny


@dataclass(frozen=True, kw_only=True)
class Rounding:
    weight_bits: int
    #: An activation has one range for all rows, and not one for each call.
    is_static: bool

    @property
    def operators(self) -> tuple[str, ...]:
        """The operators of the layers that it reaches. Per call, a Gemm becomes a MatMul first."""
        return ("MatMul", "Gemm", "Conv" if self.is_static else "Attention")

    def largest_weight(self, layer: Layer) -> int:
        is_attention = layer.node.op_type == "Attention"
        return _LARGEST_WEIGHT[_BITS_IN_ATTENTION if is_attention else self.weight_bits]

    def rounded_weights(self, layer: Layer) -> Array:
        """Return the floats that the layer's integer weights will stand for."""
        weights = layer.weights()
        peaks = np.abs(weights).max(axis=(2, 3), keepdims=True)
        steps = np.maximum(peaks / self.largest_weight(layer), _SMALLEST_STEP)
        return np.asarray(np.rint(weights / steps) * steps)

    def steps_of_rows(self, lowest: Array, highest: Array) -> Array:
        """Return the step that an activation is rounded to in each row, given its extremes."""
        lowest, highest = np.minimum(lowest, 0), np.maximum(highest, 0)
        if self.is_static:
            lowest, highest = lowest.min(), np.full_like(highest, highest.max())
        return np.asarray(np.maximum((highest - lowest) / _STEPS_OF_AN_ACTIVATION, _SMALLEST_STEP))


def rounded(activation: Array, step: float) -> Array:
    """Return the floats that the activation's integers will stand for."""
    return np.asarray(np.rint(activation / step) * step, np.float32)

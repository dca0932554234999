"""Find the scales that make the rounding of some layers, which share one input, least harmful.

Smoothing divides each channel of the input by ``peak ** alpha / weight_peak ** (1 - alpha)``, and
multiplies the weights for that channel by the same. A higher alpha spares the input more, and the
weights less.
"""

from collections.abc import Sequence

import numpy as np

from duelbench.core.inputs import Array
from duelbench.worker.backends.ort.recipes.channels import Channels
from duelbench.worker.backends.ort.recipes.layers import Layer
from duelbench.worker.backends.ort.recipes.rounding import Rounding

_ALPHAS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
#: A channel counts as at least this share of the largest. One that the calibration rows left
#: silent may not be so on others, and must not be magnified without bound.
_LEAST_SHARE_OF_PEAK = 0.01
#: Rounding to a step adds an error whose mean square is this share of the step's square.
_VARIANCE_OF_ROUNDING = 1 / 12


def best_scales(
    layers: Sequence[Layer], channels: Channels, rounding: Rounding, least_gain: float
) -> Array | None:
    """Return what to divide each channel by, or None if no alpha gains enough.

    ``least_gain`` is the share of the layers' squared error that has to go. An alpha is judged with
    the peaks of every second row, so that one which only fits its own rows does not win.
    """
    errors = _ExpectedError(layers, channels, rounding)
    peaks_of_half = channels.peaks[::2].max(axis=0)
    if not peaks_of_half.any() or not errors.weight_peaks.any():
        return None
    error_by_alpha = {
        alpha: errors.after(_scales(peaks_of_half, errors.weight_peaks, alpha)) for alpha in _ALPHAS
    }
    alpha = min(error_by_alpha, key=error_by_alpha.__getitem__)
    if error_by_alpha[alpha] < (1 - least_gain) * errors.after(np.ones_like(peaks_of_half)):
        return _scales(channels.peaks.max(axis=0), errors.weight_peaks, alpha)
    return None


def _scales(peaks: Array, weight_peaks: Array, alpha: float) -> Array:
    def floored(values: Array) -> Array:
        return np.asarray(np.maximum(values / values.max(), _LEAST_SHARE_OF_PEAK))

    return np.asarray(floored(peaks) ** alpha / floored(weight_peaks) ** (1 - alpha), np.float32)


class _ExpectedError:
    """The squared error of the layers' outputs, if each rounding adds an independent error."""

    def __init__(self, layers: Sequence[Layer], channels: Channels, rounding: Rounding) -> None:
        self._channels = channels
        self._rounding = rounding
        #: For each layer, with the axes (group, output channel, input channel).
        self._peaks: dict[Layer, Array] = {}
        self._kernel_sizes: dict[Layer, int] = {}
        squares = []
        for layer in layers:
            weights = layer.weights()
            self._peaks[layer] = np.abs(weights).max(axis=3)
            self._kernel_sizes[layer] = weights.shape[3]
            squares.append(np.square(weights).sum(axis=(1, 3)).ravel())
        self._weight_squares = np.sum(squares, axis=0)
        #: The largest weight for each channel of the input.
        self.weight_peaks = np.max(
            [one.max(axis=1).ravel() for one in self._peaks.values()], axis=0
        )

    def after(self, scales: Array) -> float:
        """Return it for an input whose channels are divided by these scales."""
        of_weights = sum(self._of_weights(layer, scales) for layer in self._peaks)
        return self._of_input(scales) + of_weights

    def _of_input(self, scales: Array) -> float:
        channels = self._channels
        steps = self._rounding.steps_of_rows(
            (channels.lowest / scales).min(axis=1), (channels.highest / scales).max(axis=1)
        )
        variances = np.square(np.outer(steps, scales)) * _VARIANCE_OF_ROUNDING
        # Zero is exact, and a value far below the step loses no more than itself.
        variances = np.minimum(variances * channels.nonzero_share, channels.mean_square)
        return float((variances.mean(axis=0) * self._weight_squares).sum())

    def _of_weights(self, layer: Layer, scales: Array) -> float:
        peaks = self._peaks[layer]
        groups = len(peaks)
        peaks_of_outputs = (peaks * scales.reshape(groups, 1, -1)).max(axis=2)
        steps = peaks_of_outputs / self._rounding.largest_weight(layer)
        variances = np.square(steps).sum(axis=1) * _VARIANCE_OF_ROUNDING
        input_squares = self._channels.mean_square.mean(axis=0) / np.square(scales)
        of_groups = variances * input_squares.reshape(groups, -1).sum(axis=1)
        return float(of_groups.sum()) * self._kernel_sizes[layer]

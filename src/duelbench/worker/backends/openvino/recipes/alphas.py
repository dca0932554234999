"""Choose how far to smooth the linear layers that share one activation.

Smoothing divides each channel of the activation by ``peak ** alpha / weight_peak ** (1 - alpha)``,
and multiplies the weights for that channel by the same. A higher alpha spares the activation more,
and the weights less.
"""

import numpy as np

from duelbench.core.inputs import Array
from duelbench.worker.backends.openvino.recipes import rounding
from duelbench.worker.backends.openvino.recipes.layers import Group
from duelbench.worker.backends.openvino.recipes.observing import Observed

_ALPHAS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
#: A channel's peak counts as at least this share of the mean peak. One that the calibration rows
#: left silent may not be so on others, and must not be magnified without bound.
_LEAST_SHARE_OF_MEAN_PEAK = 0.05
#: Rounding to a step adds an error whose mean square is this share of the step's square.
_VARIANCE_OF_ROUNDING = 1 / 12


def best_scales(group: Group, observed: Observed, weight_bits: int) -> Array | None:
    """Return what to divide each channel by, or None if no alpha lowers the layers' error.

    An alpha is fitted on every second row and judged on the others, so that one which would clip
    new rows does not win.
    """
    weights = _Weights(group, weight_bits)
    if not observed.peaks.any() or not weights.peaks.any():
        return None
    fitted = observed.of_rows(slice(0, None, 2))
    judged = observed.of_rows(slice(1, None, 2)) if len(observed.positions) > 1 else fitted

    def error_after(scales: Array) -> float:
        of_activation = _errors_of_channels(fitted, judged, scales) @ weights.squares
        return float(of_activation) + weights.error_after(scales, judged)

    errors = {alpha: error_after(_scales(fitted.peaks, weights.peaks, alpha)) for alpha in _ALPHAS}
    best_alpha = min(errors, key=errors.__getitem__)
    if errors[best_alpha] < error_after(np.ones_like(weights.peaks)):
        return _scales(observed.peaks, weights.peaks, best_alpha)
    return None


def _scales(peaks: Array, weight_peaks: Array, alpha: float) -> Array:
    return np.asarray(_relative(peaks) ** alpha / _relative(weight_peaks) ** (1 - alpha))


def _relative(peaks: Array) -> Array:
    return np.asarray(np.maximum(peaks / (peaks.mean() or 1), _LEAST_SHARE_OF_MEAN_PEAK))


def _errors_of_channels(fitted: Observed, judged: Observed, scales: Array) -> Array:
    """Return each channel's mean squared error on the judged rows, in the fitted rows' range."""
    lowest, highest = fitted.range_after(scales)
    steps = scales * (highest - lowest) / rounding.STEPS_OF_AN_ACTIVATION
    # A value far below the step loses no more than itself.
    of_rounding = np.minimum(steps**2 * _VARIANCE_OF_ROUNDING, judged.mean_square.mean(axis=0))
    excess = np.maximum(judged.highest - highest * scales, lowest * scales - judged.lowest)
    of_clipping = np.square(excess.clip(min=0)).sum(axis=0) / judged.positions.sum()
    return np.asarray(of_rounding + of_clipping)


class _Weights:
    """What the choice needs to know of a group's weights."""

    def __init__(self, group: Group, weight_bits: int) -> None:
        self._largest_weight = rounding.largest_weight(weight_bits)
        self._magnitudes = np.abs(np.concatenate([layer.matrix for layer in group.layers]))
        #: For each channel of the activation, the largest of its weights.
        self.peaks = self._magnitudes.max(axis=0)
        #: For each such channel, the factor by which its squared error reaches the outputs.
        self.squares = np.square(self._magnitudes).sum(axis=0)

    def error_after(self, scales: Array, judged: Observed) -> float:
        """Return the squared error that rounding the smoothed weights adds to the outputs."""
        steps = (self._magnitudes * scales).max(axis=1) / self._largest_weight
        squares_of_activation = judged.mean_square.mean(axis=0) / np.square(scales)
        return float(np.square(steps).sum() * _VARIANCE_OF_ROUNDING * squares_of_activation.sum())

"""What each channel of each layer's input holds, on the calibration rows."""

from dataclasses import dataclass

import numpy as np

from duelbench.core.inputs import Array
from duelbench.worker.backends.ort.recipes.layers import Layer
from duelbench.worker.backends.ort.recipes.steps import Steps, Values, for_each


@dataclass(frozen=True)
class Channels:
    """Statistics of one layer's input. Each has the axes (row, channel)."""

    lowest: Array
    highest: Array
    mean: Array
    mean_square: Array
    nonzero_share: Array

    @property
    def peaks(self) -> Array:
        return np.asarray(np.maximum(-self.lowest, self.highest))


def observe(steps: Steps, rows: list[Values]) -> dict[Layer, Channels]:
    """Run the rows, and return the statistics of each layer's input."""

    def observe_row(values: Values) -> dict[Layer, Array]:
        statistics = {}
        for step in steps.steps:
            if step.layer:
                statistics[step.layer] = _statistics_of(
                    values[step.layer.node.input[0]], step.layer
                )
            values = step.run(values)
        return statistics

    observed = for_each(observe_row, rows)
    return {
        layer: Channels(*np.stack([of_row[layer] for of_row in observed], axis=1))
        for layer in observed[0]
    }


def _statistics_of(activation: Array, layer: Layer) -> Array:
    """Return one row's value of each field of ``Channels``."""
    by_channel = np.moveaxis(activation, -1 - layer.trailing_axes, 0)
    by_channel = by_channel.reshape(len(by_channel), -1)
    statistics = [
        by_channel.min(axis=1),
        by_channel.max(axis=1),
        by_channel.mean(axis=1),
        np.square(by_channel).mean(axis=1),
        (by_channel != 0).mean(axis=1, dtype=np.float32),
    ]
    return np.stack(statistics)

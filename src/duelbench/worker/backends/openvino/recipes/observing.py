"""Run the calibration rows through a float graph, and note what each layer reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from duelbench.core.inputs import Array
from duelbench.worker.backends.openvino.float_graph import compile_in_float32
from duelbench.worker.backends.openvino.recipes.layers import Group
from duelbench.worker.batched import Batch


@dataclass(frozen=True)
class Observed:
    """Statistics of a group's activation. A convolution's counts as one channel."""

    #: These three have the axes (row, channel).
    lowest: Array
    highest: Array
    mean_square: Array
    #: For each row, how many values each channel had: for a text, its tokens.
    positions: Array
    #: For each row, what the group's layers cost.
    multiplications: Array

    def of_rows(self, rows: slice) -> "Observed":
        return Observed(*(values[rows] for values in vars(self).values()))

    @property
    def peaks(self) -> Array:
        """The largest magnitude of each channel."""
        return np.asarray(np.maximum(-self.lowest, self.highest).max(axis=0))

    def range_after(self, scales: Array | float = 1) -> tuple[float, float]:
        """Return the range, which always holds 0, once the channels are divided by the scales."""
        lowest = (self.lowest.min(axis=0) / scales).min(initial=0)
        highest = (self.highest.max(axis=0) / scales).max(initial=0)
        return float(lowest), float(highest)


def observe(model: Any, groups: Sequence[Group], feeds: Sequence[Batch]) -> list[Observed]:
    """Return the statistics of each group. The graph reduces them, so no activation is kept."""
    if not groups:
        return []
    nodes_by_group = [_statistics_of(group) for group in groups]
    outputs = [node for nodes in nodes_by_group for node in nodes]
    compiled = compile_in_float32(ov.Model(outputs, model.get_parameters()))
    by_row = [compiled(feed).to_tuple() for feed in feeds]
    by_output = (np.stack(values) for values in zip(*by_row, strict=True))
    return [Observed(*(next(by_output) for _ in nodes)) for nodes in nodes_by_group]


def _statistics_of(group: Group) -> list[Any]:
    """Return a node for each field of ``Observed``, which computes it for one row."""
    channels = group.layers[0].multiplications_per_output if group.is_linear else 1
    values = ops.reshape(group.activation, [-1, channels], special_zero=False)
    multiplications = ops.constant(np.float32(0))
    for layer in group.layers:
        of_layer = ops.multiply(_size_of(layer.node), np.float32(layer.multiplications_per_output))
        multiplications = ops.add(multiplications, of_layer)
    return [
        ops.reduce_min(values, 0),
        ops.reduce_max(values, 0),
        ops.reduce_mean(ops.multiply(values, values), 0),
        ops.divide(_size_of(values), np.float32(channels)),
        multiplications,
    ]


def _size_of(node: Any) -> Any:
    return ops.reduce_prod(ops.convert(ops.shape_of(node), ov.Type.f32), 0)

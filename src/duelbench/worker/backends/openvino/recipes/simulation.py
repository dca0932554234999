"""Measure the error of a model's outputs when any choice of its layers is in int8."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import openvino.opset13 as ops

from duelbench.core.inputs import Array
from duelbench.worker.backends.openvino.float_graph import compile_in_float32
from duelbench.worker.backends.openvino.recipes import rounding
from duelbench.worker.backends.openvino.recipes.layers import Group, groups_of
from duelbench.worker.backends.openvino.recipes.observing import Observed
from duelbench.worker.batched import Batch


class Simulation:
    """A float model in which the rounding of each group can be switched on for a call.

    Its weights and its switches are inputs, so it is compiled only once.
    """

    def __init__(
        self, model: Any, observations: Sequence[Observed], weight_bits: int, feeds: Sequence[Batch]
    ) -> None:
        """``observations`` are those of ``groups_of(model)``. The model itself is not changed."""
        self._model = model.clone()
        self._feeds = feeds
        #: The values of the added inputs that leave all groups exact.
        self._exact: dict[str, Array] = {}
        #: For each group, the values that replace those to round it.
        self._rounded = [
            self._add_switch(group, observed, weight_bits)
            for group, observed in zip(groups_of(self._model), observations, strict=True)
        ]
        self._model.validate_nodes_and_infer_types()
        self._compiled = compile_in_float32(self._model)
        self._expected = self._outputs_with([])

    def error_with(self, in_int8: Collection[int]) -> float:
        """Return the outputs' relative error if the groups with these indices are in int8."""
        pairs = zip(self._outputs_with(in_int8), self._expected, strict=True)
        return math.hypot(*(_relative_error(output, expected) for output, expected in pairs))

    def _outputs_with(self, in_int8: Collection[int]) -> list[Array]:
        """Return each of the model's outputs, with the values of all rows in one line."""
        added = dict(self._exact)
        for index in in_int8:
            added |= self._rounded[index]
        by_row = [
            self._compiled({**feed, **added}, share_inputs=True).to_tuple() for feed in self._feeds
        ]
        return [np.concatenate(rows, axis=None, dtype=float) for rows in zip(*by_row, strict=True)]

    def _add_switch(self, group: Group, observed: Observed, weight_bits: int) -> dict[str, Array]:
        """Make the group's rounding depend on new inputs, and return their values that round."""
        limits = np.array(rounding.range_with_exact_zero(*observed.range_after()), np.float32)
        levels = rounding.STEPS_OF_AN_ACTIVATION + 1
        rounded_activation = ops.fake_quantize(group.activation, *limits, *limits, levels)
        switch = self._add_input(np.array([False]))
        group.read_from(ops.select(switch, rounded_activation, group.activation))
        rounded = {switch.friendly_name: np.array([True])}
        for layer in group.layers:
            weights = self._add_input(layer.weights.copy())
            rounded[weights.friendly_name] = rounding.rounded_weights(layer, weight_bits)
            layer.node.input(1).replace_source_output(weights.output(0))
        return rounded

    def _add_input(self, exact_value: Array) -> Any:
        name = f"simulation/{len(self._exact)}"
        parameter = ops.parameter(exact_value.shape, exact_value.dtype, name=name)
        parameter.output(0).set_names({name})
        self._model.add_parameters([parameter])
        self._exact[name] = exact_value
        return parameter


def _relative_error(output: Array, expected: Array) -> float:
    if output.shape != expected.shape:  # as when a module keeps only the scores above a limit
        return 1
    is_finite = np.isfinite(expected)  # a model may mask a score with infinity
    size = np.linalg.norm(expected[is_finite])
    return float(np.linalg.norm(output[is_finite] - expected[is_finite]) / size) if size else 0

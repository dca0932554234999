"""Find the layers whose rounding does most harm to the model's outputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from duelbench.core.inputs import Array, Inputs
from duelbench.worker.backends.ort.recipes import rows
from duelbench.worker.backends.ort.recipes.graph import Graph
from duelbench.worker.backends.ort.recipes.layers import Layer
from duelbench.worker.backends.ort.recipes.rounding import Rounding, rounded
from duelbench.worker.backends.ort.recipes.steps import Steps, Values, for_each

#: The share of the outputs' error that may be left.
_ERROR_LEFT = 0.5
#: The share of the layers' multiplications that may stay in floats.
_MOST_WORK_IN_FLOATS = 0.3
#: Multiplications for all trials together. For BERT-base, that is 1,000 tokens for each layer.
_MOST_WORK = 2e12
#: All rows' activations are in memory at once.
_MOST_ROWS = 32
#: Many short texts say more about a classifier's few outputs than a few long ones.
_MOST_TOKENS = 64


def layers_to_keep_in_floats(
    graph: Graph, layers: Sequence[Layer], rounding: Rounding, calibration: Inputs
) -> list[Layer]:
    """Return the layers that ``mixed`` does not quantise, in the order in which they run."""
    if not layers:
        return []
    all_rows = [
        rows.shortened(graph, row, _MOST_TOKENS) for row in rows.rows_of(graph, calibration)
    ]
    steps = Steps(graph, layers, all_rows[0])
    # A layer's trial runs the rest of the graph, which on average is half of it.
    work_of_a_row = sum(steps.work.values()) * len(layers) // 2
    chosen_rows = rows.affordable(all_rows, work_of_a_row, _MOST_WORK, _MOST_ROWS)
    kept = most_harmful(harms_of(steps, chosen_rows, rounding), steps.work)
    return [layer for layer in layers if layer in kept]


def most_harmful(harms: Mapping[Layer, float], work: Mapping[Layer, int]) -> list[Layer]:
    """Take layers by their harm for each multiplication, until half of the error is gone.

    A layer is passed over if it would put too much of the work into floats. Harms are squared
    errors, which add up since the layers round independently.
    """
    harm_to_remove = sum(harms.values()) * (1 - _ERROR_LEFT**2)
    work_to_spare = sum(work.values()) * _MOST_WORK_IN_FLOATS
    kept = []
    for layer in sorted(harms, key=lambda layer: harms[layer] / work[layer], reverse=True):
        if harm_to_remove <= 0 or harms[layer] == 0:
            break
        if work[layer] <= work_to_spare:
            kept.append(layer)
            harm_to_remove -= harms[layer]
            work_to_spare -= work[layer]
    return kept


def harms_of(steps: Steps, chosen_rows: list[Values], rounding: Rounding) -> dict[Layer, float]:
    """Return for each layer the squared relative error of the outputs, if it alone is in int8."""
    expected = for_each(steps.run, chosen_rows)
    harms = {}
    before = chosen_rows
    for index, step in enumerate(steps.steps):
        after = for_each(step.run, before)
        if step.layer:
            outputs = _outputs_with_int8_at(index, steps, before, after, rounding)
            harms[step.layer] = _squared_error(outputs, expected)
        before = after
    return harms


def _outputs_with_int8_at(
    index: int, steps: Steps, before: list[Values], after: list[Values], rounding: Rounding
) -> list[Values]:
    """Return each row's outputs. ``before`` and ``after`` are its values around the float step."""
    step = steps.steps[index]
    layer = step.layer
    assert layer
    taken, given = layer.node.input[0], layer.node.output[0]
    weights = layer.as_stored(rounding.rounded_weights(layer))
    in_int8 = steps.with_weights(step, weights, before[0])
    input_steps = _steps_of([values[taken] for values in before], rounding)
    has_relu = layer.graph.relu_after(layer.node) is not None
    output_steps = _steps_of([values[given] for values in after], rounding, has_relu)

    def run_row(row: int) -> Values:
        rounded_input = rounded(before[row][taken], input_steps[row])
        output = in_int8.run(before[row] | {taken: rounded_input})[given]
        if layer.is_convolution:  # the others return floats
            output = rounded(output, output_steps[row])
        return steps.run(after[row] | {given: output}, start=index + 1)

    return for_each(run_row, range(len(before)))


def _steps_of(activations: list[Array], rounding: Rounding, has_relu: bool = False) -> Array:
    lowest = np.array([0 if has_relu else one.min() for one in activations], np.float32)
    return rounding.steps_of_rows(lowest, np.array([one.max() for one in activations]))


def _squared_error(outputs: list[Values], expected: list[Values]) -> float:
    """Return it relative to the size of each float output, and summed over those."""
    total = 0.0
    for name, first in expected[0].items():
        if first.dtype.kind != "f":
            continue
        ours = np.concatenate([row[name].ravel() for row in outputs], dtype=np.float64)
        theirs = np.concatenate([row[name].ravel() for row in expected], dtype=np.float64)
        is_finite = np.isfinite(theirs)  # a model may mask a score with infinity
        if size := np.square(theirs[is_finite]).sum():
            total += np.square(ours[is_finite] - theirs[is_finite]).sum() / size
    return total

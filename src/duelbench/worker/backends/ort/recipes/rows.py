"""Choose the calibration rows that a recipe has time for."""

import numpy as np

from duelbench.core.inputs import Inputs
from duelbench.worker.backends.ort.recipes.graph import Graph
from duelbench.worker.backends.ort.recipes.steps import Values
from duelbench.worker.graphs.feeds import feed_of

#: Smoothing fits its scales on some rows, and tries them on others.
_FEWEST_ROWS = 2


def rows_of(graph: Graph, calibration: Inputs) -> list[Values]:
    """Return the graph's inputs for each calibration row."""
    names = [graph_input.name for graph_input in graph.model.graph.input]
    return [dict(feed_of(names, batch)) for batch in calibration.batches]


def affordable(
    rows: list[Values], work_of_first: int, most_work: float, most_rows: int | None = None
) -> list[Values]:
    """Return as many rows, evenly spread, as take about ``most_work`` multiplications in all."""
    sizes = [sum(array.size for array in row.values()) for row in rows]
    work_of_a_row = work_of_first * np.mean(sizes) / sizes[0]
    count = max(int(most_work / work_of_a_row), _FEWEST_ROWS)
    count = min(count, most_rows or count, len(rows))
    return [rows[(2 * number + 1) * len(rows) // (2 * count)] for number in range(count)]


def shortened(graph: Graph, row: Values, most_tokens: int) -> Values:
    """Return a text's first tokens and its end mark, without padding. Other rows stay whole."""
    shapes = [graph_input.type.tensor_type.shape.dim for graph_input in graph.model.graph.input]
    takes_any_length = all(len(shape) == 2 and shape[1].dim_param for shape in shapes)
    if not takes_any_length or not {"input_ids", "attention_mask"} <= row.keys():
        return row
    tokens = np.flatnonzero(row["attention_mask"][0])
    kept = np.append(tokens[:-1][: most_tokens - 1], tokens[-1:])
    return {name: array[:1, kept] for name, array in row.items()}

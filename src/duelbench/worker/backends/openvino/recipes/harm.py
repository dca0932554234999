"""Choose the layers that ``options.recipe=mixed`` keeps in floats."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from duelbench.worker.backends.openvino.recipes.layers import Layer, groups_of
from duelbench.worker.backends.openvino.recipes.observing import observe
from duelbench.worker.backends.openvino.recipes.simulation import Simulation
from duelbench.worker.batched import Batch

#: The share of the outputs' error that may be left.
_ERROR_LEFT = 0.5
#: Ranking runs each of its rows once for each group. It takes as many rows as fit into so many
#: multiplications, within these limits. A limit in seconds would make the graph vary.
_MULTIPLICATIONS_FOR_RANKING = 1e12
_FEWEST_ROWS = 2
_MOST_ROWS = 16


def layers_to_keep_in_floats(model: Any, feeds: Sequence[Batch], weight_bits: int) -> list[Layer]:
    """Return the layers without whose rounding the outputs' error is halved, in running order."""
    groups = groups_of(model)
    if len(groups) < 2:  # one has to be in int8
        return []
    feeds = _spread(feeds, _MOST_ROWS)
    observations = observe(model, groups, feeds)
    costs = [float(observed.multiplications.mean()) for observed in observations]
    affordable_rows = int(_MULTIPLICATIONS_FOR_RANKING / (sum(costs) * len(groups)))
    feeds = _spread(feeds, max(affordable_rows, _FEWEST_ROWS))
    simulation = Simulation(model, observations, weight_bits, feeds)
    kept = most_harmful(simulation.error_with, costs)
    return [layer for index in sorted(kept) for layer in groups[index].layers]


def most_harmful(error_with: Callable[[Sequence[int]], float], costs: Sequence[float]) -> list[int]:
    """Return the indices of the groups to keep in floats. At least one is left for int8.

    ``error_with`` measures the outputs' error with the given groups in int8. Groups are ranked by
    the squared error that each causes alone, for each multiplication that it costs. As few are
    taken from the top as halve the error of all together.
    """
    indices = range(len(costs))
    harms = [error_with([index]) ** 2 / costs[index] for index in indices]
    ranking = sorted(indices, key=harms.__getitem__, reverse=True)
    allowed_error = _ERROR_LEFT * error_with(ranking)

    def is_enough(count: int) -> bool:
        return error_with(ranking[count:]) <= allowed_error

    return ranking[: bisect.bisect_left(range(len(ranking) - 1), True, key=is_enough)]


def _spread(feeds: Sequence[Batch], most: int) -> list[Batch]:
    """Return the middle row of each of so many equal parts. The rows come sorted by length."""
    parts = np.array_split(np.arange(len(feeds)), min(most, len(feeds)))
    return [feeds[part[len(part) // 2]] for part in parts]

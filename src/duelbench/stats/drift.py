"""Drift: the change from the first third of a set's turns to the last third, as a share."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from duelbench.core.cells import grouped
from duelbench.core.results import Sample
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN, median_of
from duelbench.stats.paired import ratios_by_process, turn_medians

#: Less than this is not worth telling.
NOTABLE = 0.10
_FEWEST_IN_A_THIRD = 4


def of_latency(samples: Sequence[Sample]) -> float | None:
    """Return the largest drift of latency in any set of processes, or None with too few turns."""
    sets = grouped(samples, lambda sample: sample.process).values()
    turns_of_each_set = [list(turn_medians(calls).values()) for calls in sets]
    changes = [
        statistics.median(last) / statistics.median(first) - 1
        for first, last in _first_and_last_thirds(turns_of_each_set, _FEWEST_IN_A_THIRD)
    ]
    return max(changes, key=abs, default=None)


def is_in_ratio(baseline: Sequence[Sample], cell: Sequence[Sample]) -> bool:
    """Return whether the speed-up itself changed notably, and by more than its noise."""
    ratios_of_each_set = ratios_by_process(baseline, cell).values()
    for thirds in _first_and_last_thirds(ratios_of_each_set, FEWEST_FOR_MEDIAN):
        smaller, larger = sorted(map(median_of, thirds), key=lambda estimate: estimate.value)
        assert smaller.high and larger.low, "a third has enough turns for an interval"
        if larger.value / smaller.value > 1 + NOTABLE and smaller.high < larger.low:
            return True
    return False


def _first_and_last_thirds(
    sets: Iterable[list[float]], fewest_in_a_third: int
) -> Iterator[tuple[list[float], list[float]]]:
    for turns in sets:
        third = len(turns) // 3
        if third >= fewest_in_a_third:
            yield turns[:third], turns[-third:]

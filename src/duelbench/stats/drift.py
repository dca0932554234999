"""Change from the first third of a set's turns to the last, as a share."""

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
    """The largest in any set of processes. None with too few turns."""
    sets = grouped(samples, lambda sample: sample.process).values()
    thirds = _thirds(([*turn_medians(calls).values()] for calls in sets), _FEWEST_IN_A_THIRD)
    changes = (statistics.median(last) / statistics.median(first) - 1 for first, last in thirds)
    return max(changes, key=abs, default=None)


def is_in_ratio(baseline: Sequence[Sample], cell: Sequence[Sample]) -> bool:
    """Whether the speed-up itself changed notably, and by more than its noise."""
    for thirds in _thirds(ratios_by_process(baseline, cell).values(), FEWEST_FOR_MEDIAN):
        less, more = sorted(map(median_of, thirds), key=lambda estimate: estimate.value)
        assert less.high and more.low
        if more.value / less.value > 1 + NOTABLE and less.high < more.low:
            return True
    return False


def _thirds(sets: Iterable[list[float]], fewest: int) -> Iterator[tuple[list[float], list[float]]]:
    for turns in sets:
        if (third := len(turns) // 3) >= fewest:
            yield turns[:third], turns[-third:]

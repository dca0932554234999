"""Speed-ups from turns that two cells took side by side."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from duelbench.core.results import Estimate, Readings, Sample
from duelbench.stats import offsets
from duelbench.stats.intervals import TAIL, geometric_mean_of, median_of
from duelbench.stats.latency import by_turn

# The values of the tag ``interval_method``. What a stored one computes must never change.
#: The median of the turns' ratios, with an allowance for the workers' offsets.
FIXED = "turns+workers"
#: The same, with an interval that holds however often it is looked at.
ANYTIME = "anytime+workers"
#: Each set of processes is one observation.
BY_SETS = "sets"


class Method(NamedTuple):
    """How a speed-up gets its interval.

    The default is that of sweeps that stored none: it leaves the processes' offsets out.
    """

    name: str = ""
    allowance: float = 0
    tail: float = TAIL  # the risk at each end

    @classmethod
    def of(cls, *sides: Readings) -> "Method":
        """Return the method that was stored with these cells."""
        name = max(side.interval_method for side in sides)
        return cls(name, max(side.offset_allowance or 0 for side in sides))

    @property
    def is_anytime(self) -> bool:
        return self.name == ANYTIME

    def among(self, cells: int) -> "Method":
        """Return the method for naming a winner among that many cells.

        Any of them may come out ahead by luck, so they share the risk.
        """
        return self._replace(tail=2 * TAIL / cells)


def turn_medians(samples: Sequence[Sample]) -> dict[tuple[int, int], float]:
    """Return each turn's median latency, by its process and its number.

    A turn is one observation, since the calls inside it are not independent.
    """
    turns = by_turn(samples)
    return {
        key: statistics.median(call.latency_ms for call in calls) for key, calls in turns.items()
    }


def ratios_by_process(baseline: Sequence[Sample], cell: Sequence[Sample]) -> dict[int, list[float]]:
    """Return the cell's speed-up in each turn that both took, by the set of processes."""
    baseline_ms = turn_medians(baseline)
    ratios: dict[int, list[float]] = {}
    for (process, turn), latency_ms in turn_medians(cell).items():
        if (process, turn) in baseline_ms:
            ratios.setdefault(process, []).append(baseline_ms[process, turn] / latency_ms)
    return ratios


def took_turns(first: Sequence[Sample], second: Sequence[Sample]) -> bool:
    """Return whether two cells were timed side by side in any turn."""
    turns_of_first = {(sample.process, sample.turn) for sample in first}
    return any((sample.process, sample.turn) in turns_of_first for sample in second)


def speedup(
    baseline: Sequence[Sample], cell: Sequence[Sample], method: Method | None = None
) -> Estimate:
    """Return how many times as fast as the baseline the cell is.

    With several sets of processes, each set is one observation. Cells that never took turns get
    no interval.
    """
    method = method or Method()
    ratios = ratios_by_process(baseline, cell)
    if not ratios:
        return Estimate(_median_ms(baseline) / _median_ms(cell))
    if len({sample.process for sample in cell}) > 1:
        set_medians = [statistics.median(turn_ratios) for turn_ratios in ratios.values()]
        return geometric_mean_of(set_medians, method.tail)
    (turn_ratios,) = ratios.values()
    estimate = median_of(turn_ratios, method.tail, method.is_anytime)
    if method.name not in (FIXED, ANYTIME):
        return estimate
    stints = _stints(baseline, cell, turn_ratios)
    return offsets.widened(estimate, stints, method.allowance, method.tail, method.is_anytime)


def _median_ms(samples: Sequence[Sample]) -> float:
    return statistics.median(sample.latency_ms for sample in samples)


def _stints(
    baseline: Sequence[Sample], cell: Sequence[Sample], turn_ratios: Sequence[float]
) -> offsets.Stints:
    """Group the ratios of the shared turns by the two workers that took each."""
    baseline_workers = _workers_by_turn(baseline)
    worker_pairs = [
        (baseline_workers[turn], cell_worker)
        for turn, cell_worker in _workers_by_turn(cell).items()
        if turn in baseline_workers
    ]
    stints: dict[tuple[int, int], list[float]] = {}
    for worker_pair, ratio in zip(worker_pairs, turn_ratios, strict=True):
        stints.setdefault(worker_pair, []).append(ratio)
    return stints


def _workers_by_turn(samples: Sequence[Sample]) -> dict[tuple[int, int], int]:
    return {(sample.process, sample.turn): sample.worker for sample in samples}


def leader_of(cells: Sequence[Sequence[Sample]]) -> int:
    """Return the index of the cell that seems fastest, given each cell's samples.

    Two cells that never took turns are compared by their speed-ups over the first.
    """
    leader = 0
    for index, cell in enumerate(cells[1:], 1):
        if took_turns(cells[leader], cell):
            is_ahead = speedup(cells[leader], cell).value > 1
        else:
            is_ahead = speedup(cells[0], cell).value > speedup(cells[0], cells[leader]).value
        if is_ahead:
            leader = index
    return leader

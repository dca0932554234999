"""Speed-ups from turns that two cells took side by side."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from duelbench.core.cells import grouped
from duelbench.core.results import Estimate, Readings, Sample
from duelbench.stats import offsets
from duelbench.stats.intervals import TAIL, geometric_mean_of, median_of

#: The values of the tag ``interval_method``. What a stored one computes must never change.
FIXED, ANYTIME, BY_SETS = "turns+workers", "anytime+workers", "sets"


class Method(NamedTuple):
    """The default is that of sweeps that stored none: it leaves the processes' offsets out."""

    name: str = ""
    allowance: float = 0
    tail: float = TAIL  # the risk at each end

    @classmethod
    def of(cls, *sides: Readings) -> "Method":
        name = max(side.interval_method for side in sides)
        return cls(name, max(side.offset_allowance or 0 for side in sides))

    def among(self, contenders: int) -> "Method":
        """Any of them may come out ahead by luck, so they share the risk."""
        return self._replace(tail=2 * TAIL / contenders)


def turn_medians(samples: Sequence[Sample]) -> dict[tuple[int, int], float]:
    """One value per process and turn: the calls inside a turn are not independent."""
    turns = grouped(samples, lambda sample: (sample.process, sample.turn))
    return {key: statistics.median(s.latency_ms for s in calls) for key, calls in turns.items()}


def ratios_by_process(baseline: Sequence[Sample], cell: Sequence[Sample]) -> dict[int, list[float]]:
    theirs = turn_medians(baseline)
    ratios: dict[int, list[float]] = {}
    for (process, turn), latency_ms in turn_medians(cell).items():
        if (process, turn) in theirs:
            ratios.setdefault(process, []).append(theirs[process, turn] / latency_ms)
    return ratios


def speedup(
    baseline: Sequence[Sample], cell: Sequence[Sample], method: Method | None = None
) -> Estimate:
    """With several sets of processes, each set is one observation. Unpaired: no interval."""
    name, allowance, tail = method or Method()
    ratios = ratios_by_process(baseline, cell)
    if not ratios:
        theirs, ours = ([s.latency_ms for s in side] for side in (baseline, cell))
        return Estimate(statistics.median(theirs) / statistics.median(ours))
    if len({sample.process for sample in cell}) > 1:
        return geometric_mean_of([statistics.median(turns) for turns in ratios.values()], tail)
    (turns,) = ratios.values()
    estimate = median_of(turns, tail, name == ANYTIME)
    if name not in (FIXED, ANYTIME):
        return estimate
    stints = _stints(baseline, cell, turns)
    return offsets.widened(estimate, stints, allowance, tail, name == ANYTIME)


def _stints(
    baseline: Sequence[Sample], cell: Sequence[Sample], ratios: Sequence[float]
) -> offsets.Stints:
    theirs, ours = ({(s.process, s.turn): s.worker for s in side} for side in (baseline, cell))
    workers = ((theirs[turn], worker) for turn, worker in ours.items() if turn in theirs)
    stints = grouped(zip(workers, ratios, strict=True), lambda pair: pair[0])
    return {key: [ratio for _, ratio in pairs] for key, pairs in stints.items()}


def leader_of(sides: Sequence[Sequence[Sample]]) -> int:
    """The place of the one that seems fastest. Two that never met are compared by the first."""
    leader = 0
    for place, side in enumerate(sides[1:], 1):
        if ratios_by_process(sides[leader], side):
            is_ahead = speedup(sides[leader], side).value > 1
        else:
            is_ahead = speedup(sides[0], side).value > speedup(sides[0], sides[leader]).value
        if is_ahead:
            leader = place
    return leader


def exceeds(ratio: Estimate, threshold: float) -> bool | None:
    """Whether it is more than that share above 1. None if its interval allows both."""
    if ratio.low is None or ratio.high is None or ratio.low <= 1 + threshold < ratio.high:
        return None
    return ratio.low > 1 + threshold


def verdict(estimate: Estimate, margin: float) -> str:
    """The margin is a factor, so that swapping the two sides mirrors the verdict."""
    if estimate.low is None or estimate.high is None:
        return "unsure"
    upper, lower = 1 + margin, 1 / (1 + margin)
    if estimate.low > upper:
        return "faster"
    if estimate.high < lower:
        return "slower"
    return "same" if lower <= estimate.low and estimate.high <= upper else "unsure"

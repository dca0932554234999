"""Speed-ups from turns that two cells took side by side."""

import statistics
from collections.abc import Sequence

from duelbench.cells import grouped
from duelbench.results import Estimate, Sample
from duelbench.stats.intervals import geometric_mean_of, median_of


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


def speedup(baseline: Sequence[Sample], cell: Sequence[Sample]) -> Estimate:
    """With several sets of processes, each set is one observation. Unpaired: no interval."""
    ratios = ratios_by_process(baseline, cell)
    if not ratios:
        theirs, ours = ([s.latency_ms for s in side] for side in (baseline, cell))
        return Estimate(statistics.median(theirs) / statistics.median(ours))
    if len({sample.process for sample in cell}) == 1:
        return median_of(next(iter(ratios.values())))
    return geometric_mean_of([statistics.median(values) for values in ratios.values()])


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

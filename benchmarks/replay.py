"""Judge the races that verdicts.py kept, by today's rules and without measuring again.

python benchmarks/replay.py FILE... [--until precision|verdict]

With --until, each race is cut where that rule stops, or else at the end of its samples.
"""

import argparse
import gzip
import json
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness import Measured, rate

from duelbench.core.cells import grouped
from duelbench.core.keys import Measure
from duelbench.core.results import Estimate, Sample
from duelbench.measure import stopping
from duelbench.stats import drift, paired
from duelbench.stats.intervals import median_of
from duelbench.stats.verdicts import FASTER, SAME, SLOWER, verdict

FEWEST_IN_A_STINT = 8  # turns, so that it has an interval under either rule
DEVIATIONS_FOR_95 = 1.96  # of a normal distribution


@dataclass(frozen=True)
class Race:
    """One line of a file, whose values come in this order."""

    sweep: str
    cpu: str
    seq_len: int
    slowdown: float  # the true one
    seconds: float
    contended: bool
    measure: Measure
    sides: list[list[Sample]]  # the baseline's, and the other cell's

    @property
    def true_speedup(self) -> float:
        return 1 / (1 + self.slowdown)


def keep(file: Path, races: Iterable[tuple[Measured, Measured]], slowdown: float) -> None:
    """Add the races to the file."""
    with gzip.open(file, "at") as lines:
        for baseline, other in races:
            result = other.result
            settings = {
                "until": result.params.get("measure.until", "precision"),
                "margin": result.margin,
                "max_seconds": float(result.params["measure.max_seconds"]),
                "processes": int(result.params["measure.processes"]),
            }
            sides = [list(map(packed, cell.samples)) for cell in (baseline, other)]
            values = [result.sweep, result.facts["hardware.cpu"], result.seq_len, slowdown]
            values += [other.race_s, result.contended, settings, sides]
            print(json.dumps(values, separators=(",", ":")), file=lines)


def packed(sample: Sample) -> list[float]:
    return [sample.process, sample.turn, sample.worker, round(sample.latency_ms, 3)]


def unpacked(values: Sequence[float]) -> Sample:
    process, turn, worker, latency_ms = values
    return Sample(process, turn, latency_ms, worker=worker)


def races_in(file: Path) -> list[Race]:
    with gzip.open(file, "rt") as lines:
        return [
            Race(*plain_fields, Measure(**settings), [list(map(unpacked, side)) for side in sides])
            for *plain_fields, settings, sides in map(json.loads, lines)
        ]


def one_sample_per_turn(samples: Sequence[Sample]) -> list[Sample]:
    turns = grouped(samples, lambda sample: sample.turn).values()
    medians_ms = paired.turn_medians(samples).values()
    return [calls[0]._replace(latency_ms=ms) for calls, ms in zip(turns, medians_ms, strict=True)]


def cut(race: Race, until: str) -> Race:
    """Return the race up to where that rule stops. Its seconds shrink as its turns do."""
    measure = replace(race.measure, until=until)
    sides = [one_sample_per_turn(side) for side in race.sides]
    all_turns = len(sides[0])
    for turns in range(1, all_turns + 1):
        cells = [stopping.CellProgress(side[:turns], spent_ms=0, is_renewed=True) for side in sides]
        if not stopping.going_on(cells, measure):
            break
    kept = [side[:turns] for side in sides]
    return replace(race, measure=measure, sides=kept, seconds=race.seconds * turns / all_turns)


def holds_the_truth(speedup: Estimate, race: Race) -> bool:
    return speedup.low <= race.true_speedup <= speedup.high


def stints_of(race: Race) -> Iterable[tuple[list[Sample], list[Sample]]]:
    """Return the samples of each pair of workers."""
    baseline_workers, other_workers = (
        grouped(side, lambda sample: (sample.process, sample.worker)).values()
        for side in race.sides
    )
    return zip(baseline_workers, other_workers, strict=False)


def squared_log_offset(ratios: Sequence[float], true_speedup: float) -> float:
    """Estimate it from what two halves have in common, since their noise is independent."""
    half = len(ratios) // 4 * 2  # an even number, so that each side went first equally often
    first = statistics.median(ratios[:half]) / true_speedup
    second = statistics.median(ratios[half:]) / true_speedup
    return math.log(first) * math.log(second)


def print_offsets(races: Sequence[Race]) -> None:
    """Judge each pair of workers by itself, as if it had not been renewed."""
    squares = []
    held_by_allowance = Counter[float]()
    for race in races:
        method = stopping.method_for(race.measure)
        for stint in stints_of(race):
            (ratios,) = paired.ratios_by_process(*stint).values()
            if len(ratios) < FEWEST_IN_A_STINT:
                continue
            squares.append(squared_log_offset(ratios, race.true_speedup))
            for allowance in {0, method.allowance}:
                speedup = paired.speedup(*stint, method._replace(allowance=allowance))
                held_by_allowance[allowance] += holds_the_truth(speedup, race)
    if len(squares) < 2:
        return
    variance = statistics.fmean(squares)
    reach = DEVIATIONS_FOR_95 * statistics.stdev(squares) / len(squares) ** 0.5
    value, low, high = (
        DEVIATIONS_FOR_95 * max(estimate, 0) ** 0.5
        for estimate in (variance, variance - reach, variance + reach)
    )
    print(f"95% of offsets are within {value:.1%} ({low:.1%} to {high:.1%})")
    for allowance, held in held_by_allowance.items():
        print(f"one pair's interval holds, allowing {allowance:.0%}: {rate(held, len(squares))}")


def print_distribution(name: str, values: Sequence[float]) -> None:
    median = median_of(values)
    interval = f" ({median.low:.3g} to {median.high:.3g})" if median.low else ""
    print(f"{name}: median {median.value:.3g}{interval}, ", end="")
    print(f"mean {statistics.fmean(values):.3g}, most {max(values):.3g}")


def summarise(races: Sequence[Race]) -> None:
    """Print how often the intervals and the verdicts were right, and what the races cost."""
    total = len(races)
    launches = len({race.sweep for race in races})
    speedups = [paired.speedup(*race.sides, stopping.method_for(race.measure)) for race in races]
    judged = list(zip(speedups, races, strict=True))
    verdicts = Counter(verdict(speedup, race.measure.margin) for speedup, race in judged)
    held = sum(holds_the_truth(speedup, race) for speedup, race in judged)
    drifted = sum(drift.is_in_ratio(*race.sides) for race in races)
    print(f"{total} races in {launches} launches, on {', '.join({race.cpu for race in races})}")
    print(f"the interval holds the truth: {rate(held, total)}")
    if races[0].slowdown:
        print(f"named slower: {rate(verdicts[SLOWER], total)}; faster: {verdicts[FASTER]}")
    else:
        print(f"false winners: {rate(verdicts[FASTER] + verdicts[SLOWER], total)}")
        print(f"same: {rate(verdicts[SAME], total)}")
    print(f"over a minute: {sum(race.seconds > 60 for race in races)}")
    print(f"challengers with a drift warning: {rate(drifted, total)}")
    print(f"marked contended: {rate(sum(race.contended for race in races), total)}")

    baselines = [race.sides[0] for race in races]
    workers = [len({sample.worker for sample in samples}) for samples in baselines]
    half_widths = [100 * ((speedup.high / speedup.low) ** 0.5 - 1) for speedup in speedups]
    print_distribution("seconds", [race.seconds for race in races])
    print_distribution("turns", [len(paired.turn_medians(samples)) for samples in baselines])
    print_distribution("workers on each side", workers)
    print_distribution("half width in percent", half_widths)
    print_offsets(races)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--until", choices=["precision", "verdict"])
    options = parser.parse_args()
    races = [race for file in options.files for race in races_in(file)]
    summarise([cut(race, options.until) for race in races] if options.until else races)


if __name__ == "__main__":
    main()

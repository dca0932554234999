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
from duelbench.core.results import Sample
from duelbench.measure import stopping
from duelbench.stats import drift, paired
from duelbench.stats.intervals import median_of

FEWEST_IN_A_STINT = 8  # turns, so that it has an interval under either rule


@dataclass(frozen=True)
class Race:
    sweep: str
    cpu: str
    seq_len: int
    slowdown: float  # the true one
    seconds: float
    contended: bool
    measure: Measure
    sides: list[list[Sample]]


def keep(file: Path, races: Iterable[tuple[Measured, Measured]], slowdown: float) -> None:
    with gzip.open(file, "at") as lines:
        for pair in races:
            result = pair[1].result
            settings = {
                "until": result.params.get("measure.until", "precision"),
                "margin": result.margin,
                "max_seconds": float(result.params["measure.max_seconds"]),
                "processes": int(result.params["measure.processes"]),
            }
            told = (result.sweep, result.facts["hardware.cpu"], result.seq_len, slowdown)
            sides = [
                [(s.process, s.turn, s.worker, round(s.latency_ms, 3)) for s in cell.samples]
                for cell in pair
            ]
            row = [*told, pair[1].race_s, result.contended, settings, sides]
            print(json.dumps(row, separators=(",", ":")), file=lines)


def races_in(file: Path) -> list[Race]:
    with gzip.open(file, "rt") as lines:
        return [
            Race(
                *told,
                Measure(**settings),
                [[Sample(p, turn, ms, worker=w) for p, turn, w, ms in side] for side in sides],
            )
            for *told, settings, sides in map(json.loads, lines)
        ]


def cut(race: Race, until: str) -> Race:
    """Its seconds shrink in proportion to its turns."""
    measure, sides = replace(race.measure, until=until), []
    for side in race.sides:
        turns = grouped(side, lambda sample: sample.turn).values()
        medians = paired.turn_medians(side).values()
        sides.append([t[0]._replace(latency_ms=ms) for t, ms in zip(turns, medians, strict=True)])
    for count in range(1, (whole := len(sides[0])) + 1):
        entries = [stopping.Entry(side[:count], 0, is_renewed=True) for side in sides]
        if not stopping.going_on(entries, measure):
            break
    kept = [side[:count] for side in sides]
    return replace(race, measure=measure, sides=kept, seconds=race.seconds * count / whole)


def tell_offsets(races: Sequence[Race]) -> None:
    """Each pair of workers by itself, as if it had not been renewed."""
    products, held = [], Counter[float]()
    for race in races:
        method, truth = stopping.method_for(race.measure), 1 / (1 + race.slowdown)
        stints = (grouped(side, lambda s: (s.process, s.worker)).values() for side in race.sides)
        for pair in zip(*stints, strict=False):
            (ratios,) = paired.ratios_by_process(*pair).values()
            if len(ratios) < FEWEST_IN_A_STINT:
                continue
            # What two halves have in common is the offset, since their noise is independent.
            half = len(ratios) // 4 * 2
            one, other = (
                statistics.median(part) / truth for part in (ratios[:half], ratios[half:])
            )
            products.append(math.log(one) * math.log(other))
            for allowance in {0, method.allowance}:
                found = paired.speedup(*pair, method._replace(allowance=allowance))
                held[allowance] += found.low <= truth <= found.high
    if len(products) < 2:
        return
    mean, error = statistics.fmean(products), statistics.stdev(products) / len(products) ** 0.5
    value, low, high = (1.96 * max(mean + z * error, 0) ** 0.5 for z in (0, -1.96, 1.96))
    print(f"95% of offsets are within {value:.1%} ({low:.1%} to {high:.1%})")
    for allowance, count in held.items():
        print(f"one pair's interval holds, allowing {allowance:.0%}: {rate(count, len(products))}")


def summarise(races: Sequence[Race]) -> None:
    total, launches = len(races), len({race.sweep for race in races})
    speedups = [paired.speedup(*r.sides, stopping.method_for(r.measure)) for r in races]
    pairs = list(zip(speedups, races, strict=True))
    verdicts = Counter(paired.verdict(speedup, race.measure.margin) for speedup, race in pairs)
    held = sum(s.low <= 1 / (1 + race.slowdown) <= s.high for s, race in pairs)
    print(f"{total} races in {launches} launches, on {', '.join({r.cpu for r in races})}")
    print(f"the interval holds the truth: {rate(held, total)}")
    if races[0].slowdown:
        print(f"named slower: {rate(verdicts['slower'], total)}; faster: {verdicts['faster']}")
    else:
        print(f"false winners: {rate(verdicts['faster'] + verdicts['slower'], total)}")
        print(f"same: {rate(verdicts['same'], total)}")
    print(f"over a minute: {sum(race.seconds > 60 for race in races)}")
    drifted = sum(drift.is_in_ratio(*race.sides) for race in races)
    print(f"challengers with a drift warning: {rate(drifted, total)}")
    print(f"marked contended: {rate(sum(race.contended for race in races), total)}")
    for name, values in {
        "seconds": [race.seconds for race in races],
        "turns": [len(paired.turn_medians(race.sides[0])) for race in races],
        "workers on each side": [len({s.worker for s in race.sides[0]}) for race in races],
        "half width in percent": [100 * ((s.high / s.low) ** 0.5 - 1) for s in speedups],
    }.items():
        middle = median_of(values)
        interval = f" ({middle.low:.3g} to {middle.high:.3g})" if middle.low else ""
        print(f"{name}: median {middle.value:.3g}{interval}, ", end="")
        print(f"mean {statistics.fmean(values):.3g}, most {max(values):.3g}")
    tell_offsets(races)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--until", choices=["precision", "verdict"])
    options = parser.parse_args()
    races = [race for file in options.files for race in races_in(file)]
    summarise([cut(race, options.until) for race in races] if options.until else races)


if __name__ == "__main__":
    main()

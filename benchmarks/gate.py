"""How often the regression gate raises a false alarm, and how often it catches a slowdown.

python benchmarks/verdicts.py twins FILE --launches 7 --keep FOLDER \\
    measure.processes=6 seq_len=8,16 measure.max_seconds=1
python benchmarks/gate.py FOLDER

Every ordered pair of sweeps that are not neighbours in time is one invocation. A slowdown is
replayed: the timings of one cell of the new sweep, or of all, are multiplied by 1.5.
"""

import itertools
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from harness import cells_in, share

from duelbench.report import regression
from duelbench.results import Result

THRESHOLD, SLOWDOWN = 0.10, 1.5


def slowed(result: Result) -> Result:
    return replace(result, process_medians_ms=[ms * SLOWDOWN for ms in result.process_medians_ms])


def main(folder: str) -> None:
    plans = sorted(Path(folder).glob("*/sweep.json"), key=lambda plan: plan.stat().st_mtime)
    sweeps = [[cell.result for cell in cells_in(plan.parent)] for plan in plans]
    codes: dict[str, Counter[int]] = defaultdict(Counter)
    for (i, old), (j, new) in itertools.permutations(enumerate(sweeps), 2):
        if abs(i - j) > 1:
            variants = [("unchanged", new), ("all cells 50% slower", list(map(slowed, new)))]
            variants += [
                ("one cell 50% slower", [slowed(r) if r is victim else r for r in new])
                for victim in new
            ]
            for name, results in variants:
                codes[name][
                    regression.gate(regression.between_sweeps(old, results), THRESHOLD)
                ] += 1
    medians = [sweep[0].timed.latency_median_ms for sweep in sweeps]
    print(
        f"{len(sweeps)} sweeps of {len(sweeps[0])} cells; "
        f"the first cell took {min(medians):.1f} to {max(medians):.1f} ms"
    )
    for name, counts in codes.items():
        print(
            name,
            *(f"exit {code}: {share(counts[code], counts.total())}" for code in (0, 1, 3)),
            sep="; ",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

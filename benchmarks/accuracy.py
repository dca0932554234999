"""Whether taking turns changes the median: a paired sweep against bare loops, launch by launch.

python benchmarks/accuracy.py [--launches N]
"""

import argparse
import statistics

from harness import bare, cells_in, sweep, workspace

from duelbench.stats.intervals import median_of

FRAMEWORKS = ("torch", "tf")
GRID = ("model=tiny-bert", "batch=1,32", "seq_len=8,512", f"framework={','.join(FRAMEWORKS)}")
#: Batch, length, warm-up calls and timed calls of the bare loops: one to two seconds each.
SHAPES = {"tiny-bert": [[1, 8, 200, 1200], [32, 8, 50, 500], [1, 512, 30, 300], [32, 512, 3, 12]]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=10)
    names = [f"{model} {b}x{n}" for model, shapes in SHAPES.items() for b, n, *_ in shapes]
    ours: dict[tuple[str, str], list[float]] = {}
    theirs: dict[tuple[str, str], list[float]] = {}
    with workspace() as place:

        def launch_ours() -> None:
            for cell in cells_in(sweep(place, *GRID, "measure.max_seconds=1.5")):
                p = cell.result.params
                key = p["framework"], f"{p['model']} {p['batch']}x{p['seq_len']}"
                ours.setdefault(key, []).append(cell.result.timed.latency_median_ms)

        def launch_theirs() -> None:
            for framework in FRAMEWORKS:
                for name, median in zip(names, bare(place, framework, SHAPES)[1], strict=True):
                    theirs.setdefault((framework, name), []).append(median)

        for launch in range(parser.parse_args().launches):
            for step in (launch_ours, launch_theirs)[:: -1 if launch % 2 else 1]:
                step()
    for key, medians in theirs.items():
        ratio = median_of([a / b for a, b in zip(ours[key], medians, strict=True)])
        interval = f" (95%: {ratio.low:.3f} to {ratio.high:.3f})" if ratio.low else ""
        print(*key, f"bare {statistics.median(medians):.3g} ms, ratio {ratio.value:.3f}{interval}")


if __name__ == "__main__":
    main()

"""How often a setup beats itself, and how often a true difference is named.

python benchmarks/verdicts.py quiet|loaded|processes [--launches N]
"""

import argparse
import contextlib
import multiprocessing
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import Measured, cells_in, share, sweep, workspace

from duelbench.results import Estimate
from duelbench.stats import paired

GRID = ("replica=0,1", "model=distilbert-base-uncased", "batch=1", "seq_len=8,16,32,64,128")
BY_PROCESS = ("measure.processes=6", "measure.margin=0.02")


def _on_and_off() -> None:
    generator = random.Random(0)
    while True:
        until = time.monotonic() + generator.uniform(0.5, 3)
        while time.monotonic() < until:
            pass
        time.sleep(generator.uniform(0.5, 3))


@contextlib.contextmanager
def cpu_load() -> Iterator[None]:
    """One core, busy and idle by turns for 0.5 to 3 s each."""
    process = multiprocessing.Process(target=_on_and_off, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()


def replay(baseline: Measured, twin: Measured, slower_by: float) -> Estimate:
    scaled = [s._replace(latency_ms=s.latency_ms * (1 + slower_by)) for s in twin.samples]
    return paired.speedup(baseline.samples, scaled)


def summarise(pairs: Sequence[tuple[Measured, Measured]], margin: float, difference: float) -> None:
    total = len(pairs)
    verdicts = Counter(twin.result.verdict for _, twin in pairs)
    speedups = [twin.result.speedup for _, twin in pairs]
    # Each side is slowed once, so that an offset between the two helps and hinders alike.
    named = sum(
        paired.verdict(replay(*sides, difference), margin) == "slower"
        for pair in pairs
        for sides in (pair, pair[::-1])
    )
    covered = sum(s.low <= 1 <= s.high for s in speedups)
    rms = statistics.fmean((s.value - 1) ** 2 for s in speedups) ** 0.5
    contended = sum(twin.result.contended for _, twin in pairs)
    print(
        f"false winners {share(verdicts['faster'] + verdicts['slower'], total)}; "
        f"same {share(verdicts['same'], total)}; "
        f"a true {difference:.0%} named {share(named, 2 * total)}; "
        f"interval holds 1 {share(covered, total)}; rms error {rms:.1%}; "
        f"marked contended {share(contended, total)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("condition", choices=["quiet", "loaded", "processes"])
    parser.add_argument("--launches", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="a folder for the sweeps, which gate.py can use")
    parser.add_argument("overrides", nargs="*", help="replace the grid's keys, or add to them")
    options = parser.parse_intermixed_args()
    by_process = options.condition == "processes"
    written = [*GRID, *(BY_PROCESS if by_process else ()), *options.overrides]
    arguments = {argument.partition("=")[0]: argument for argument in written}.values()
    pairs: list[tuple[Measured, Measured]] = []
    load = cpu_load() if options.condition == "loaded" else contextlib.nullcontext()
    with workspace(options.keep) as place, load:
        for launch in range(1, options.launches + 1):
            cells = cells_in(sweep(place, *arguments))
            pairs += zip(cells[::2], cells[1::2], strict=True)
            print(f"after launch {launch}: ", end="")
            summarise(pairs, *((0.02, 0.05) if by_process else (0.03, 0.10)))


if __name__ == "__main__":
    main()

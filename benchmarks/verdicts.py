"""How often an interval holds the truth, a setup beats itself, and a real slowdown is named.

python benchmarks/verdicts.py CONDITION FILE [--launches N] [KEY=VALUE...]

Each race's samples are added to FILE, a .jsonl.gz, and replay.py then judges all that it holds.
"""

import argparse
import contextlib
import multiprocessing
import random
import time
from collections.abc import Iterator
from pathlib import Path

import replay
from harness import ROOT, cells_in, sweep, workspace

GRID = ("model=distilbert-base-uncased", "batch=1", "seq_len=8,16,32,64,128")
_PLANTED = ("framework=planted", "measure.until=verdict")
#: The second cell's true slowdown, and the keys.
CONDITIONS = {
    "twins": (0, ("replica=0,1",)),
    "loaded": (0, ("replica=0,1",)),
    "planted10": (0.1, (*_PLANTED, "env.PLANTED=0,0.1")),
    "planted5": (
        0.05,
        (*_PLANTED, "env.PLANTED=0,0.05", "measure.margin=0.02", "measure.max_seconds=20"),
    ),
}


def _spin_and_sleep_by_turns() -> None:
    generator = random.Random(0)
    while True:
        until = time.monotonic() + generator.uniform(0.5, 3)
        while time.monotonic() < until:
            pass
        time.sleep(generator.uniform(0.5, 3))


@contextlib.contextmanager
def cpu_load() -> Iterator[None]:
    """Keep one core busy and idle by turns, for 0.5 to 3 s each."""
    process = multiprocessing.Process(target=_spin_and_sleep_by_turns, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("condition", choices=CONDITIONS)
    parser.add_argument("file", type=Path)
    parser.add_argument("--launches", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="a folder to leave the sweeps in")
    parser.add_argument("overrides", nargs="*", help="replace the grid's keys, or add to them")
    options = parser.parse_intermixed_args()
    slowdown, keys = CONDITIONS[options.condition]
    written = [*GRID, *keys, *options.overrides]
    last_for_each_key = {argument.partition("=")[0]: argument for argument in written}
    arguments = last_for_each_key.values()
    load = cpu_load() if options.condition == "loaded" else contextlib.nullcontext()
    with workspace(options.keep) as place, load:
        for _ in range(options.launches):
            cells = cells_in(sweep(place, "--config-dir", ROOT / "benchmarks/planted", *arguments))
            replay.keep(options.file, zip(cells[::2], cells[1::2], strict=True), slowdown)
    replay.summarise(replay.races_in(options.file))


if __name__ == "__main__":
    main()

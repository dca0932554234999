"""The wait for one grid: duelbench, a bare script, and optimum-benchmark.

python benchmarks/wall_time.py --peer ENV/bin/optimum-benchmark [--rounds N]

The peer needs an environment of its own: pip install torch 'transformers<5' optimum-benchmark
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import RUN, bare_command, timed, workspace

BATCHES, LENGTHS = (1, 2, 4, 8), (8, 16)
PEER_CONFIG = """\
defaults:
  [benchmark, {scenario: inference}, {launcher: process}, {backend: pytorch}, _self_]
name: peer
backend:
  {device: cpu, no_weights: true, task: feature-extraction, model: google-bert/bert-base-cased}
scenario: {latency: true, input_shapes: {batch_size: 1, sequence_length: 8}}
hydra: {job: {chdir: true}}  # or it skips every cell after the first
"""


def _listed(values: tuple[int, ...]) -> str:
    return ",".join(map(str, values))


def ours(place: Path, *overrides: str) -> float:
    grid = ["model=bert-base-cased", f"batch={_listed(BATCHES)}", f"seq_len={_listed(LENGTHS)}"]
    return timed([*RUN, *grid, *overrides], place)[0]


def peer(place: Path, program: str, *overrides: str) -> float:
    (place / "peer.yaml").write_text(PEER_CONFIG)
    grid = [
        f"scenario.input_shapes.batch_size={_listed(BATCHES)}",
        f"scenario.input_shapes.sequence_length={_listed(LENGTHS)}",
    ]
    command = [program, "--config-dir", place, "--config-name", "peer", "-m", *grid, *overrides]
    wall_s = timed(command, place)[0]
    if (reports := len(list(place.rglob("benchmark_report.json")))) != len(BATCHES) * len(LENGTHS):
        raise SystemExit(f"optimum-benchmark wrote {reports} reports")
    return wall_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=lambda path: str(Path(path).absolute()))
    parser.add_argument("--rounds", type=int, default=3, help="the peer runs in the first only")
    parser.add_argument("--fixed-only", action="store_true", help="leave default sampling out")
    options = parser.parse_args()
    shapes = {
        "bert-base-cased": [[batch, length, 5, 30] for batch in BATCHES for length in LENGTHS]
    }
    fixed = ("measure.warmup=5", "measure.samples=30")
    peer_fixed = ("scenario.warmup_runs=5", "scenario.iterations=30", "scenario.duration=0")
    own: dict[str, Callable[[Path], float]] = {
        "bare script, 30 samples": lambda place: timed(bare_command("torch", shapes), place)[0],
        "duelbench, 30 samples, new store": lambda place: ours(place, *fixed),
        "duelbench, default sampling, new store": ours,
    }
    peers: dict[str, Callable[[Path], float]] = {
        "peer inline, 30 samples": lambda p: peer(p, options.peer, "launcher=inline", *peer_fixed),
        "peer default launcher, 30 samples": lambda p: peer(p, options.peer, *peer_fixed),
        "peer default launcher, default sampling": lambda p: peer(p, options.peer),
    }
    walls: dict[str, list[float]] = {}
    with workspace() as root:
        for number in range(options.rounds):
            for name, launch in (own | (peers if options.peer and not number else {})).items():
                if options.fixed_only and "default sampling" in name:
                    continue
                walls.setdefault(name, []).append(launch(Path(tempfile.mkdtemp(dir=root))))
                print(f"{name}: {walls[name][-1]:.1f} s", flush=True)
    print()
    for name, seconds in walls.items():
        ratios = [a / b for a, b in zip(seconds, walls["bare script, 30 samples"], strict=False)]
        print(f"{name}: {statistics.median(seconds):.1f} s, {statistics.median(ratios):.2f}x bare")


if __name__ == "__main__":
    main()

"""accuracy.py's question, with the two sides alternating every few seconds, not every minute.

python benchmarks/accuracy_close_up.py [--processes N] [--rounds N]

Both sides stay loaded. A round is one short race of real workers, with its pauses and lead-ins,
and one unbroken bare loop in each framework.
"""

import argparse
import contextlib
import functools
import json
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from accuracy import FRAMEWORKS, GRID, SHAPES
from harness import bare_command, workspace

from duelbench.cells import Race, races_of
from duelbench.config.planning import plan_sweep
from duelbench.inputs import random_ids
from duelbench.keys import Measure
from duelbench.measure import turns
from duelbench.measure.pool import Pool
from duelbench.measure.process import Limits
from duelbench.stats.intervals import median_of


def raced(pool: Pool, rivals: Race) -> list[float]:
    workload, workers = rivals[0].workload, [pool[cell] for cell in rivals]
    opened, inputs = workers[0].open(), pool.scratch / f"{workload.id}.npz"
    random_ids(workload, opened["vocab_size"], opened["pad_id"], is_check=False).save(inputs)
    for worker in workers:
        worker.prepare(inputs, inputs)
    runners = [turns.Runner(worker.turn) for worker in workers]
    turns.race(runners, Measure(max_seconds=0.3))
    return [statistics.median(ms for t in one.turns for ms in t.latency_ms) for one in runners]


def looped(loops: "list[subprocess.Popen[str]]", shape: list[int]) -> list[float]:
    batch, seq_len, warmup, samples = shape
    medians = []
    for loop in loops:
        print(json.dumps([batch, seq_len, warmup // 2, samples // 3]), file=loop.stdin, flush=True)
        medians.append(float(loop.stdout.readline()))
    return medians


def ratios_of_one_set(scratch: Path, rounds: int) -> Iterator[tuple[str, float]]:
    workloads = {r[0].workload.shape: r for r in races_of(plan_sweep(GRID).plan.cells)}
    pool = Pool(Limits(600, 2**40, 0), scratch, lambda setup, reply: None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with contextlib.ExitStack() as stack:
        stack.callback(pool.close)
        commands = [bare_command(framework, dict.fromkeys(SHAPES)) for framework in FRAMEWORKS]
        loops = [stack.enter_context(subprocess.Popen(c, text=True, **pipes)) for c in commands]
        stack.callback(lambda: [loop.kill() for loop in loops])
        for shape in SHAPES["tiny-bert"]:
            name = f"{shape[0]}x{shape[1]}"
            ours = functools.partial(raced, pool, workloads[name])
            theirs = functools.partial(looped, loops, shape)
            theirs()  # until both have imported and traced
            for number in range(rounds):
                medians = {side: side() for side in (ours, theirs)[:: -1 if number % 2 else 1]}
                for framework, a, b in zip(FRAMEWORKS, medians[ours], medians[theirs], strict=True):
                    yield f"{framework} {name}", a / b


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    ratios = defaultdict(list)
    with workspace() as scratch:
        for _ in range(options.processes):
            for name, ratio in ratios_of_one_set(scratch, options.rounds):
                ratios[name].append(ratio)
    for name, values in ratios.items():
        ratio = median_of(values)
        print(f"{name}: ratio {ratio.value:.3f} (95%: {ratio.low:.3f} to {ratio.high:.3f})")


if __name__ == "__main__":
    main()

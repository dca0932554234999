"""Whether a worker reads what a bare loop reads, with the loop as the other side of a race.

python benchmarks/accuracy.py [--sets N] [--seconds S] [FRAMEWORK...]

The worker takes ordinary turns. The loop is never stopped by a signal, and in each of its turns
it runs unbroken for a while before its calls count. Each set has fresh processes on both sides.
"""

import argparse
import contextlib
import functools
import json
import math
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil
from harness import bare_command, workspace

from duelbench.config.planning import plan_sweep
from duelbench.core.cells import Cell
from duelbench.core.inputs import random_ids
from duelbench.core.keys import Measure
from duelbench.core.results import Sample
from duelbench.measure import stopping, turns
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Limits
from duelbench.protocol.cache import Cache
from duelbench.stats import paired

MODEL = "tiny-bert"
#: For calls from about 1 ms to about 200.
SHAPES = {
    "torch": [(1, 8), (1, 512), (8, 512), (40, 512)],
    "tf": [(1, 8), (1, 256), (4, 512), (20, 512)],
    "ort": [(1, 192), (2, 512), (8, 512), (40, 512)],
}
RUN_UP_MS = 150


class Loop:
    """bare.py, waiting for shapes."""

    def __init__(self, framework: str, graph: Path) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [*bare_command(framework, {MODEL: None}), str(graph)]
        self.process, self.call_ms = psutil.Popen(command, text=True, **pipes), math.inf

    def turn(self, cell: Cell, calls: int, *_: object) -> turns.Turn:
        run_up = math.ceil(RUN_UP_MS / self.call_ms)
        asked = [cell.workload.batch, cell.workload.seq_len, run_up, calls]
        print(json.dumps(asked), file=self.process.stdin, flush=True)
        latency_ms = json.loads(self.process.stdout.readline())
        self.call_ms = statistics.median(latency_ms)
        while self._is_spinning():
            time.sleep(0.002)
        return turns.Turn(latency_ms, [])

    def _is_spinning(self) -> bool:
        states = Path(f"/proc/{self.process.pid}/task").glob("*/stat")
        return any(") R " in state.read_text() for state in states)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def one_set(
    pool: Pool, framework: str, seconds: float
) -> Iterator[tuple[str, list[turns.TimedCell]]]:
    with contextlib.ExitStack() as stack:
        stack.callback(pool.next_set)
        loop = None
        for batch, seq_len in SHAPES[framework]:
            keys = {"model": MODEL, "framework": framework, "batch": batch, "seq_len": seq_len}
            (cell,) = plan_sweep([f"{key}={value}" for key, value in keys.items()]).plan.cells
            worker, file = pool[cell], pool.scratch / f"{cell.workload.id}.npz"
            opened = worker.open()
            random_ids(cell.workload, opened["vocab_size"], opened["pad_id"], False).save(file)
            graph = worker.prepare(file, file)["facts"].get("graph_id", "")
            if not loop:
                loop = Loop(framework, pool.scratch / "graphs" / graph / "model.onnx")
                stack.callback(loop.close)

            def ours(*asked: float, worker=worker, loop=loop) -> turns.Turn:
                timed = worker.turn(*asked, core=loop.process.cpu_num())
                return turns.Turn(timed["latency_ms"], [])

            loop.call_ms = math.inf
            runners = [turns.TimedCell(ours), turns.TimedCell(functools.partial(loop.turn, cell))]
            turns.race(runners, Measure(max_seconds=seconds, precision=1e-9))
            yield cell.workload.shape, runners


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", default=list(SHAPES))
    parser.add_argument("--sets", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=2, help="of timing, for each side and set")
    options = parser.parse_args()
    for framework in options.frameworks:
        sides: dict[str, tuple[list[Sample], list[Sample]]] = defaultdict(lambda: ([], []))
        with workspace() as scratch:
            pool = Pool(Limits(600, 2**40, 0), scratch, lambda *_: None, Cache(scratch))
            with contextlib.closing(pool):
                for number in range(options.sets):
                    for shape, runners in one_set(pool, framework, options.seconds):
                        for side, runner in zip(sides[shape], runners, strict=True):
                            turns_of = enumerate(runner.summaries, len(side))
                            side += [s._replace(turn=n, worker=number) for n, s in turns_of]
        for shape, (ours, theirs) in sides.items():
            ratio = paired.speedup(ours, theirs, stopping.method_for(Measure()))
            bare_ms = statistics.median(turn.latency_ms for turn in theirs)
            print(
                f"{framework} {shape}: bare {bare_ms:.3g} ms, "
                f"ratio {ratio.value:.3f} ({ratio.low:.3f} to {ratio.high:.3f}), {len(ours)} turns",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""What the driver itself costs: start-up, planning, memory, and CPU while others work.

python benchmarks/overhead.py
"""

import contextlib
import statistics
import subprocess
import time
from pathlib import Path

import psutil
from harness import RUN, timed, workspace

STUDY = ["experiment=study", "--dry-run"]
COMMANDS = {
    "--help": (["--help"], 0),
    "refusing batch=0": (["batch=0"], 2),
    "refusing an empty grid": (["framework=tf", "accelerator=compile"], 2),
    "planning 960 cells": (STUDY, 0),
    "planning 9,600 cells": ([*STUDY, "seed=range(10)"], 0),
}


def watch_a_sweep(place: Path) -> None:
    """CPU counts over the stretches in which one worker computes and the other is paused."""
    command = [*RUN, "replica=0,1", "batch=1,2", "measure.samples=30"]
    quiet = subprocess.DEVNULL
    driver = psutil.Popen(command, cwd=place, stdout=quiet, stderr=quiet)
    peak = turns_s = driver_s = paused_s = 0.0
    before = None
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, driver.memory_info().rss)
            paused = {
                w.pid: sum(w.cpu_times()[:2])
                for w in driver.children(recursive=True)
                if w.status() == "stopped"
            }
            now = time.monotonic(), sum(driver.cpu_times()[:2]), paused
            if before and (same := paused.keys() & before[2].keys()):
                turns_s += now[0] - before[0]
                driver_s += now[1] - before[1]
                paused_s += sum(paused[pid] - before[2][pid] for pid in same)
            before = now
        time.sleep(0.02)
    if driver.returncode:
        raise SystemExit(f"the sweep ended with {driver.returncode}")
    print(f"driver's peak memory: {peak / 1e6:.0f} MB")
    print(f"Idle CPU: driver {driver_s / turns_s:.1%}, paused worker {paused_s / turns_s:.1%}")


def main() -> None:
    with workspace() as place:
        for name, (arguments, code) in COMMANDS.items():
            wall_s = statistics.median(timed([*RUN, *arguments], place, code)[0] for _ in range(3))
            print(f"{name}: {wall_s:.2f} s", flush=True)
        watch_a_sweep(place)


if __name__ == "__main__":
    main()

"""Kill the driver or a worker at random moments, resume, and count what is lost.

python benchmarks/chaos.py [--kills N] [--seed N]

The workers are the tests' scripted ones, which start at once. Four kills in five come soon
after a new result, while cells are measured, saved and uploaded. The others fall anywhere in
the time that a resume with nothing to do takes: on start-up, or on the report.
"""

import argparse
import contextlib
import random
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import psutil
from harness import ROOT, RUN, timed, workspace

from duelbench.store.mlflow.connection import connect

CELLS = 24
SWEEP = [
    "--config-dir", str(ROOT / "tests/support/presets"), "framework=scripted", "model=script",
    "replica=0,1", "batch=range(1,13)", "seq_len=8", "measure.samples=2", "measure.warmup=0",
    "hydra.sweep.dir=sweep", "lock_dir=locks",
]  # fmt: skip
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
KILLS_PER_SWEEP = 8


def next_command(place: Path) -> list[str]:
    """A sweep that was killed before it wrote its plan has to be started again."""
    plan = next(place.glob("sweep*/sweep.json"), None)
    return [*RUN, "resume", str(plan.parent), "--trust"] if plan else [*RUN, *SWEEP]


def results(place: Path) -> dict[Path, bytes]:
    found = place.glob("sweep*/results/*[0-9a-f]/*/result.json")  # not the .partial ones
    return {path: path.read_bytes() for path in found}


def strays(place: Path) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd() == str(place):
                found.append(process)
    return psutil.wait_procs(found, timeout=3)[1]


def kill_once(place: Path, generator: random.Random, idle_s: float) -> str | None:
    """What was killed; None if the sweep ended first."""
    driver = psutil.Popen(
        next_command(place),
        cwd=place,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    delay_s = generator.uniform(0.1, 1) * idle_s
    if (finished := len(results(place))) < CELLS and generator.random() < 0.8:
        while driver.poll() is None and len(results(place)) == finished:
            time.sleep(0.01)
        delay_s = generator.uniform(0, 0.3)
    with contextlib.suppress(psutil.TimeoutExpired):
        driver.wait(delay_s)
    victim = None
    if driver.poll() is None:
        if (workers := driver.children(recursive=True)) and generator.random() < 0.4:
            with contextlib.suppress(psutil.NoSuchProcess):
                generator.choice(workers).kill()
                victim = "a worker, SIGKILL"
        else:
            driver.send_signal(number := generator.choice(SIGNALS))
            victim = f"the driver, {number.name}"
    driver.wait(120)
    return victim


def audit(place: Path) -> Counter[str]:
    client = connect(f"sqlite:///{place}/mlflow.db", create=False)
    runs = client.search_runs([client.get_experiment_by_name("duelbench").experiment_id])
    per_cell = Counter(run.data.tags.get("cell_id", "summary") for run in runs)
    return Counter(
        lost=CELLS + 1 - len(per_cell),
        doubled=sum(count - 1 for count in per_cell.values()),
        running=sum(run.info.status == "RUNNING" for run in runs),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator = random.Random(options.seed)
    victims: Counter[str] = Counter()
    faults = Counter(lost=0, doubled=0, running=0, strays=0)
    with workspace() as place:
        _, idle_s = (timed(next_command(place), place)[0] for _ in range(2))
    while victims.total() < options.kills:
        with workspace() as place:
            kept: dict[Path, bytes] = {}
            for _ in range(min(KILLS_PER_SWEEP, options.kills - victims.total())):
                victim = kill_once(place, generator, idle_s)
                faults["strays"] += len(strays(place))
                kept = results(place) | kept
                if victim is None:
                    break
                victims[victim] += 1
            if victim:
                subprocess.run(next_command(place), cwd=place, capture_output=True)
            final = results(place)
            faults["lost"] += sum(final.get(path) != data for path, data in kept.items())
            faults.update(audit(place))
        print(f"{victims.total()} kills: {dict(faults)}", flush=True)
    print(dict(victims))
    raise SystemExit(faults.total() > 0)


if __name__ == "__main__":
    main()

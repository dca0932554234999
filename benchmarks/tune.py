"""How good are the picks of ``tune``? python benchmarks/tune.py classifier data=FILE [KEY=VALUE...]

``runs`` tunes with an empty cache each time. ``sweep`` holds their picks against a sweep of all
setups, without a time limit. ``script`` runs the first pick's predict.py in a fresh environment.
With --keep, the three parts can be run one at a time.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import venv
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from harness import RUN, timed, workspace

from duelbench.config.planning import plan_sweep
from duelbench.core.cells import Cell
from duelbench.core.decision import Decision
from duelbench.core.keys import Measure, Settings
from duelbench.core.results import Estimate
from duelbench.data.drawing import rows_of
from duelbench.measure import stopping, turns
from duelbench.measure.feeding import feed_for
from duelbench.measure.host import machine
from duelbench.measure.measuring import Observer, measure, open_pool
from duelbench.stats import paired
from duelbench.stats.analysis import results_of
from duelbench.store.folder.sweep_folder import open_sweep
from duelbench.tuning.candidates import key_of
from duelbench.tuning.figures import Stage, candidate_of, misses_of

#: The checkpoint, the flags, the keys of the first sweep, and the shapes of the second.
CASES = {
    "classifier": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "--max-p95 40ms",
        f"threads={','.join(map(str, dict.fromkeys([machine.usable_cores(), 1])))} time_rows=16",
        [(1, "longest")],
    ),
    "embedder": (
        "sentence-transformers/all-MiniLM-L6-v2",
        "--goal throughput",
        "batch=16 padding=sorted time_rows=128 options.performance_hint=latency,throughput",
        [*((batch, "sorted") for batch in (4, 8, 16, 32, 64)), (16, "longest")],
    ),
}
GRID = (
    "task=predict framework=torch,ort,openvino accelerator=none,torchscript,compile "
    "dtype=float32,int8,int8_static options.fusions=false,true options.freezing=true"
)
OLIVES = "ort-graph-int8-fusions.true"
#: A setup that the first sweep finds slower than its best by more than this is out.
CONTENDING = 1.4
LOOP = """
import json, runpy, sys
script, lines = runpy.run_path(sys.argv[1]), json.loads(input())
for _ in sys.stdin:
    script["predict"](lines[-script["BATCH"]:])
    script["predict"](lines)
    print(json.dumps(script["model_ms"]), flush=True)
"""


def shown(estimate: Estimate) -> str:
    value, low, high = estimate
    return f"{value:.3f} ({low:.3f} to {high:.3f})" if low else f"{value:.3f}"


def decisions_in(place: Path) -> list[Decision]:
    paths = sorted(place.glob("run-*/deploy/decision.json"))
    return [Decision.of(json.loads(path.read_text())) for path in paths]


def runs(place: Path, keys: list[str], flags: str, count: int) -> None:
    for number in range(count):
        project = Path(tempfile.mkdtemp(prefix=f"run-{number}-", dir=place))
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(project / "inductor")
        command = [*RUN, "tune", *keys, "cache_dir=cache", *flags.split(), "--output", "deploy"]
        wall_s, printed = timed(command, project)
        (project / "printed.txt").write_text(printed)
        pick = Decision.of(json.loads((project / "deploy/decision.json").read_text())).pick
        print(
            f"{wall_s:.0f} s: {pick.name}, {shown(pick.speed)}x; agreement {pick.agreement:.4f} "
            f"(from {pick.agreement_low:.4f}) on {pick.agreement_rows} rows",
            flush=True,
        )


def raced(cells: list[Cell], settings: Settings) -> Stage:
    (race,) = measure(cells, settings)
    results = results_of(race, settings)
    for one in results:
        said = f"{shown(one.speedup)}x, agreement {one.agreement:.4f}" if one.timing else one.status
        print(f"  {one.label}: {said}", flush=True)
    return Stage(
        {one.cell.id: one.cell for one in race},
        {result.cell_id: result for result in results},
        {one.cell.id: one.samples for one in race},
    )


def sweep(place: Path, keys: list[str], first: str, shapes: list[tuple[int, str]]) -> None:
    """A short race of all setups, then a long one of all that may be best, on all rows."""
    decisions, cache = decisions_in(place), f"cache_dir={min(place.glob('run-*/cache'))}"
    short = ["judge_rows=16", "measure.until=verdict", "measure.max_seconds=2", "measure.warmup=1"]
    plan = plan_sweep([*keys, *GRID.split(), *first.split(), *short, cache]).plan
    stage = raced(list(plan.cells), plan.settings)
    speeds = {cell.setup.label: stage.results[cell.id].speedup.value for cell in stage.timed}

    def label_of(setup) -> str:  # as tune writes it, which leaves all cores unsaid
        return replace(setup, threads=None if setup.threads != 1 else 1).label

    wanted = {OLIVES, *(decision.pick.setup for decision in decisions)}
    setups = [
        cell.setup
        for cell in stage.timed
        if speeds[cell.setup.label] * CONTENDING >= max(speeds.values())
        or label_of(cell.setup) in wanted
    ]
    is_across = len(shapes) > 1
    rows = (
        {"time_rows": 640, "judge_rows": 128}
        if is_across
        else {"time_rows": None, "judge_rows": None}
    )
    whole, across = replace(plan.cells[0].workload, **rows), ("batch", "padding") * is_across
    workloads = [replace(whole, batch=batch, padding=padding) for batch, padding in shapes]
    cells = [Cell(one, setup, across=across) for one in workloads for setup in setups]
    cells = cells if is_across else [Cell(whole, plan.cells[0].setup), *cells]
    long = Measure(max_seconds=6 if is_across else 20, warmup=1)
    stage = raced(cells, replace(plan.settings, measure=long, across=across))
    wishes = decisions[0].wishes
    figures = {cell.id: candidate_of(cell, stage, None, wishes) for cell in stage.timed}
    fitting = [cell for cell in stage.timed if not misses_of(figures[cell.id], wishes)]
    best = max(fitting, key=lambda cell: stage.speedup(cell, fitting[0]).value)
    print(f"The best that fits: {best.label}")
    by_key = {(label_of(cell.setup), *key_of(cell)[1:]): cell for cell in stage.timed}
    for pick in (decision.pick for decision in decisions):
        own = by_key[pick.setup, pick.batch, pick.padding or "longest"]
        speed = Estimate(1.0) if own is best else stage.speedup(own, best)
        print(f"{pick.name}: {shown(speed)} of the best's speed")
    for cell in (cell for key, cell in by_key.items() if key[0] in wanted and not is_across):
        one = figures[cell.id]
        print(f"{cell.label}: agreement {one.agreement:.4f} (from {one.agreement_low:.4f})")


def script(project: Path) -> None:
    deploy, fresh = project / "deploy", Path(tempfile.mkdtemp(dir=project))
    venv.create(fresh, with_pip=True)
    timed([fresh / "bin/pip", "install", "-r", deploy / "requirements.txt"], project)
    pick = Decision.of(json.loads((deploy / "decision.json").read_text())).pick
    plan = open_sweep(max(project.glob("multirun/*/*/*-confirm"))).plan
    cell = next(
        c for c in plan.cells if (c.setup.label, c.workload.batch) == (pick.setup, pick.batch)
    )
    rows, workload = rows_of(cell.workload), cell.workload
    with open_pool(plan.settings, Observer(), None) as pool:
        worker = pool[cell]
        feed = feed_for(cell, worker.open(), (cell,), pool)
        worker.prepare(feed.timed, feed.checked, feed.calibration)
        ours = feed.answers_from(worker)
        (lines := project / "lines.txt").write_text("\n".join(r.inputs[0] for r in feed.rows))
        _, printed = timed([fresh / "bin/python", deploy / "predict.py", lines], project)
        labels = feed.encoded["classes"]
        same = sum(
            got["label"] == labels[one] if "label" in got else got["embedding"] == one
            for got, one in zip(map(json.loads, printed.splitlines()), ours, strict=True)
        )
        print(f"The same answer as duelbench's worker for {same} of {len(ours)} rows")
        places = rows.timed({workload.batch}, workload.seed, workload.time_rows)
        with looping(fresh, deploy, [rows.chosen[place].inputs[0] for place in places]) as theirs:
            sides = [lambda *asked: turns.Turn(worker.turn(*asked)["latency_ms"], []), theirs]
            runners = [turns.TimedCell(side, feed.calls_per_pass, fmean) for side in sides]
            turns.race(runners, Measure(max_seconds=15, precision=1e-9))
    method = stopping.method_for(Measure())
    ratio = paired.speedup(runners[1].summaries, runners[0].summaries, method)
    script_ms = fmean([turn.latency_ms for turn in runners[1].summaries])
    print(f"Its model time over the worker's, in turns: {shown(ratio)}")
    print(
        f"Over the report's, from earlier: {script_ms * pick.items_per_s / pick.batch / 1000:.3f}"
    )


@contextlib.contextmanager
def looping(environment: Path, deploy: Path, lines: list[str]):
    """Gives a function that takes a turn, and pauses the script as duelbench pauses a worker."""
    command = [environment / "bin/python", "-c", LOOP, deploy / "predict.py"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    print(json.dumps(lines), file=process.stdin, flush=True)

    def turn(*_: float) -> turns.Turn:
        process.send_signal(signal.SIGCONT)
        print(file=process.stdin, flush=True)
        calls_ms = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGSTOP)
        return turns.Turn(calls_ms, [])

    try:
        yield turn
    finally:
        process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("keys", nargs="+", help="data=FILE, with an absolute path, and its keys")
    parser.add_argument("--parts", nargs="+", default=["runs", "sweep", "script"])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    options = parser.parse_args()
    checkpoint, flags, first, shapes = CASES[options.case]
    keys = [f"checkpoint={checkpoint}", *options.keys]
    print(machine.facts()["hardware.cpu"], file=sys.stderr)
    with workspace(options.keep) as place:
        if "runs" in options.parts:
            runs(place, keys, flags, options.runs)
        if "sweep" in options.parts:
            sweep(place, keys, first, shapes)
        if "script" in options.parts:
            script(min(place.glob("run-*")))


if __name__ == "__main__":
    main()

"""How good are the picks of ``tune``? python benchmarks/tune.py JOB data=FILE [KEY=VALUE...]

``runs`` tunes with an empty cache each time, and ``second`` once more with the first one's cache.
``sweep`` holds the picks against a sweep of all setups, without a time limit. ``script`` runs the
first pick's predict.py in a fresh environment. ``passes`` simulates wrong passes, and needs no
model. With --keep, the parts can be run one at a time.
"""

import argparse
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import venv
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from harness import RUN, timed, workspace

from duelbench.config.planning import plan_sweep
from duelbench.core.abilities import is_exact
from duelbench.core.cells import Cell
from duelbench.core.decision import USUAL_MIN_AGREEMENT, Decision, Wishes
from duelbench.core.keys import Measure, Settings
from duelbench.core.results import Estimate
from duelbench.data.drawing import rows_of
from duelbench.measure import stopping, turns
from duelbench.measure.building import build
from duelbench.measure.feeding import feed_for
from duelbench.measure.host import machine
from duelbench.measure.measuring import Observer, measure, open_pool
from duelbench.stats import paired
from duelbench.stats.analysis import results_of
from duelbench.stats.shares import exact_share
from duelbench.store.folder.sweep_folder import open_sweep
from duelbench.tuning import candidates, proof
from duelbench.tuning.figures import Stage, candidate_of, misses_of
from duelbench.tuning.space import space_of

#: The checkpoint, its ``--minutes``, and the least share of the best's speed that a pick may have.
JOBS = {
    "classifier": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", 5, 0.95),
    "tagger": ("dslim/bert-base-NER", 10, 0.9),
    "embedder": ("intfloat/e5-small-v2", 10, 0.9),
    "images": ("microsoft/resnet-50", 10, 0.9),
}
GRID = (
    "task=predict framework=torch,ort,openvino accelerator=none,torchscript,compile "
    "dtype=float32,bfloat16,int8,int8_static,int8_blocks options.fusions=false,true "
    "options.freezing=true options.recipe=plain,smooth,mixed"
)
OLIVES = "ort-graph-int8-fusions.true"
#: A setup that the short race finds slower than every pick by more than this cannot be the best.
CONTENDING = 1.1
SIMULATED_TUNES = 4000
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
    return f"{value:.4f} ({low:.4f} to {high:.4f})" if low else f"{value:.4f}"


def decision_in(folder: Path) -> Decision:
    return Decision.of(json.loads((folder / "decision.json").read_text()))


def tune(project: Path, keys: list[str], minutes: int, output: str) -> float:
    """Run one tune with the project's own caches, print what it did, and return its seconds."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(project / "inductor")
    command = [*RUN, "tune", *keys, "cache_dir=cache", "--minutes", minutes, "--output", output]
    started = time.perf_counter()
    with (project / f"{output}.txt").open("w") as printed:
        subprocess.run(
            list(map(str, command)), cwd=project, stdout=printed, stderr=printed, check=True
        )
    wall_s = time.perf_counter() - started
    (project / f"{output}.seconds").write_text(str(wall_s))

    decision = decision_in(project / output)
    pick = decision.pick
    said = f"{wall_s:.0f} s: {pick.name}, {shown(pick.speed)}x on {pick.timed_rows} rows"
    if not pick.lossless:
        agreement = Estimate(pick.agreement, pick.agreement_low, pick.agreement_high)
        said += f"; agreement {shown(agreement)} on {pick.agreement_rows}"
    print(f"{said}; open: {sum(other.is_open for other in decision.others)}")
    spent_s = {**decision.spent_s, "reports": wall_s - sum(decision.spent_s.values())}
    print(
        "  " + ", ".join(f"{work} {seconds:.0f} s" for work, seconds in spent_s.items()), flush=True
    )
    return wall_s


def runs(place: Path, keys: list[str], minutes: int, count: int) -> None:
    first = len(list(place.glob("run-*")))
    for number in range(first, first + count):
        (project := place / f"run-{number}").mkdir()
        tune(project, keys, minutes, "deploy")


def second(project: Path, keys: list[str], minutes: int) -> None:
    share = tune(project, keys, minutes, "second") / float((project / "deploy.seconds").read_text())
    print(f"A second tune takes {share:.2f} of the first one's time; the target is under 0.33")


def raced(cells: list[Cell], settings: Settings) -> Stage:
    (race,) = measure(cells, settings)
    results = results_of(race, settings)
    for one in results:
        said = f"{shown(one.speedup)}x" if one.timing else f"{one.status}: {one.reason[:100]}"
        if one.timing and one.agreement_rows and one.agreement_rows > 1:
            agreement = Estimate(one.agreement, one.agreement_low, one.agreement_high)
            said += f", agreement {shown(agreement)} on {one.agreement_rows:.0f}"
        if one.timing and one.neighbour_overlap:
            said += (
                f", neighbours {one.neighbour_overlap:.4f} (from {one.neighbour_overlap_low:.4f})"
            )
        print(f"  {one.label}: {said}", flush=True)
    return Stage(
        {one.cell.id: one.cell for one in race},
        {result.cell_id: result for result in results},
        {one.cell.id: one.samples for one in race},
    )


def build_side_by_side(cells: list[Cell], settings: Settings) -> None:
    """Fill the caches on all cores, since a race prepares one cell at a time."""
    slow = [one for one in cells if one.setup.mode == "compile" or one.setup.framework != "torch"]
    with open_pool(settings, Observer(), None) as pool:
        feed = feed_for(cells[0], pool[cells[0]].open(), tuple(cells), pool)
        build(slow, feed, pool, len(os.sched_getaffinity(0)))


def sweep(place: Path, keys: list[str], least_share: float) -> None:
    """A short race of all setups, then a long one of all that may be best, on all rows."""
    decisions = [decision_in(folder) for folder in sorted(place.glob("run-*/deploy"))]
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(place / "run-0/inductor")
    short = "time_rows=8 judge_rows=1 measure.until=verdict measure.max_seconds=1 measure.warmup=1"
    plan = plan_sweep([*keys, *GRID.split(), *short.split(), f"cache_dir={place}/run-0/cache"]).plan
    cells = list(plan.cells)
    build_side_by_side(cells, plan.settings)
    stage = raced(cells, plan.settings)
    speeds = {cell.setup.label: stage.results[cell.id].speedup.value for cell in stage.timed}

    picks = {decision.pick.setup for decision in decisions}
    lossless = [cell.setup.label for cell in stage.timed if is_exact(cell.setup)]
    wanted = {OLIVES, *picks, *sorted(lossless, key=speeds.get)[-2:]}
    slowest_pick = min(speeds[label] for label in picks)
    whole = replace(cells[0].workload, time_rows=None, judge_rows=rows_to_judge(cells[0].workload))
    long = [
        Cell(whole, cell.setup)
        for cell in stage.timed
        if cell.id == cells[0].id
        or cell.setup.label in wanted
        or speeds[cell.setup.label] * CONTENDING >= slowest_pick
    ]
    print("On all rows that calibration leaves:")
    stage = raced(long, replace(plan.settings, measure=Measure(max_seconds=5, warmup=1)))
    compare(stage, decisions, least_share)


def rows_to_judge(workload) -> int:
    return len(rows_of(workload).spare(workload.seed))


def compare(stage: Stage, decisions: list[Decision], least_share: float) -> None:
    plain, wishes = stage.timed[0], decisions[0].wishes

    def fastest(cells: list[Cell]) -> Cell:
        return max(cells, key=lambda cell: speed(cell, plain).value)

    def speed(cell: Cell, over: Cell) -> Estimate:
        return Estimate(1.0) if cell is over else stage.speedup(cell, over)

    figures = {
        cell.id: candidate_of(cell, stage, None, plain.setup, wishes) for cell in stage.timed
    }
    best = fastest([cell for cell in stage.timed if not misses_of(figures[cell.id], wishes)])
    in_float32 = fastest([cell for cell in stage.timed if is_exact(cell.setup)])
    print(f"The best that fits: {best.label}. The fastest float32: {in_float32.label}")
    by_label = {cell.setup.label: cell for cell in stage.timed}
    for label in (*(decision.pick.setup for decision in decisions), OLIVES):
        cell = by_label.get(label)
        name = f"Olive's recipe, {label}" if label == OLIVES else label
        if cell:
            print(
                f"{name}: {shown(speed(cell, best))} of the best (target {least_share}), "
                f"{shown(speed(cell, in_float32))}x float32 (target 1.3), "
                f"agreement {figures[cell.id].agreement:.4f}"
            )


def passes() -> None:
    """Simulate tunes in which every lossy setup is judged, and each is just below the limit."""
    wishes, chance = Wishes(min_agreement=USUAL_MIN_AGREEMENT), np.random.default_rng(0)
    space = space_of(["checkpoint=org/name"], [], wishes)
    setups, _ = candidates.setups_in(space, wishes)
    for rows, competing in (
        (1721, setups),
        (400, setups),
        (1721, [s for s in setups if s.is_lossy][:1]),
    ):
        trials = proof.plan_trials(competing, [space.workload], rows, wishes)
        sizes = np.diff([0, *(look.rows for look in trials.looks)])

        @functools.cache
        def verdict(look, changed: int, last=trials.looks[-1]) -> proof.Verdict:
            def figures(risk: float) -> dict[str, float]:
                share = exact_share(look.rows - changed, look.rows, risk)
                return dict(
                    zip(("agreement", "agreement_low", "agreement_high"), share, strict=True)
                )

            return proof.verdict_at(look, last, figures, wishes)[0]

        wrong = 0
        for _ in range(SIMULATED_TUNES):
            endings = []
            for _kind in trials.kinds:
                changed = chance.binomial(sizes, 1 - (wishes.min_agreement - 0.0001)).cumsum()
                verdicts = map(verdict, trials.looks, changed.tolist())
                endings.append(next(one for one in verdicts if one is not proof.Verdict.OPEN))
            wrong += proof.Verdict.PASSED in endings
        share = shown(exact_share(wrong, SIMULATED_TUNES))
        print(f"{len(trials.kinds)} setups on {rows} rows: {share} of tunes pass one; target 0.025")


def script(project: Path) -> None:
    deploy, fresh = project / "deploy", Path(tempfile.mkdtemp(dir=project))
    venv.create(fresh, with_pip=True)
    timed([fresh / "bin/pip", "install", "-r", deploy / "requirements.txt"], project)
    decision = decision_in(deploy)
    pick, plan = decision.pick, open_sweep(project / decision.races[-1].folder).plan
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
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("keys", nargs="*", help="data=FILE, with an absolute path, and its keys")
    parser.add_argument(
        "--parts", nargs="+", default=["runs", "second", "sweep", "script", "passes"]
    )
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    options = parser.parse_args()
    checkpoint, minutes, least_share = JOBS[options.job]
    keys = [f"checkpoint={checkpoint}", *options.keys]
    print(machine.facts()["hardware.cpu"], file=sys.stderr)
    with workspace(options.keep) as place:
        if "runs" in options.parts:
            runs(place, keys, minutes, options.runs)
        if "second" in options.parts:
            second(place / "run-0", keys, minutes)
        if "sweep" in options.parts:
            sweep(place, keys, least_share)
        if "script" in options.parts:
            script(place / "run-0")
        if "passes" in options.parts:
            passes()


if __name__ == "__main__":
    main()

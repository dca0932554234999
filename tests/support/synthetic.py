"""Large sweeps without the wait: made-up timings go through the real analysis and store."""

import random
import time
from dataclasses import replace

from duelbench.config.planning import plan_sweep
from duelbench.core.cells import races_of
from duelbench.core.results import Measurement, Sample
from duelbench.measure.stopping import readings_for
from duelbench.stats.analysis import results_of
from duelbench.store.folder.creating import create_sweep
from duelbench.store.folder.sweep_folder import Origin

FOUR_SETUPS = "framework=torch,tf accelerator=none,torchscript,xla"
STUDY = f"model=glob(*,exclude=tiny*) shape=study {FOUR_SETUPS}"


def plausible(cell):
    """Return milliseconds, or a status. XLA wins small shapes and loses large ones."""
    tokens = cell.workload.batch * cell.workload.seq_len
    if cell.workload.seq_len > 512 and "gpt2" not in cell.workload.model:
        return "too_long"
    if tokens > 4096 and cell.setup.framework == "torch":
        return "oom"
    fixed, per_token = {
        "eager": (20, 1),
        "torchscript": (15, 1),
        "graph": (14, 1.1),
        "xla": (5, 1.2),
    }[cell.setup.mode]
    return fixed + per_token * tokens


def measurements_for(command, latency=plausible, noise=0.02, offset=0.0, seed=0):
    """Return the plan, and its measurements by race.

    ``offset`` is the spread between processes.
    ``latency`` gives a cell's status, the time of each of its calls, or one time for ten calls.
    """
    plan = plan_sweep(command.split() if isinstance(command, str) else command).plan
    generator, started_ms = random.Random(seed), round(time.time() * 1000)

    def measured(cell):
        found = Measurement(
            cell=cell,
            resolved={"python": cell.setup.python or "python", "threads": "1"},
            started_ms=started_ms,
            ended_ms=started_ms,
        )
        if isinstance(ms := latency(cell), str):
            return replace(found, status=ms, reason=f"made-up {ms}")
        samples, calls_ms = [], ms if isinstance(ms, list) else [ms] * 10
        for process in range(plan.settings.measure.processes):
            own = generator.lognormvariate(0, offset)
            samples += [
                Sample(process, turn, call_ms * own * generator.lognormvariate(0, noise))
                for turn, call_ms in enumerate(calls_ms)
            ]
        return replace(
            found,
            samples=tuple(samples),
            load_s=1.0,
            prepare_s={"xla": 3.0, "torchscript": 1.0}.get(cell.setup.mode, 0) + calls_ms[0] / 1000,
            peak_memory_mb=500.0 + cell.workload.batch * cell.workload.seq_len,
            output_error=1e-6,
            **readings_for(cell, plan.settings.measure),
        )

    return plan, [list(map(measured, race)) for race in races_of(plan.cells)]


def races_for(*arguments, **options):
    plan, races = measurements_for(*arguments, **options)
    return plan, [results_of(race, plan.settings) for race in races]


def results_for(*arguments, **options):
    _, races = races_for(*arguments, **options)
    return [replace(result, sweep="made-up") for race in races for result in race]


def sweep_in(folder, command, *arguments, **options):
    plan, races = measurements_for(command, *arguments, **options)
    sweep = create_sweep(str(folder), plan, Origin(f"duelbench {command}"))
    for race in races:
        sweep.save(race, results_of(race, plan.settings))
    return sweep


def published(sweep, uri):
    """Put the sweep's runs, report and links into the store, as when a sweep ends."""
    from duelbench.report.files import report_files
    from duelbench.store.mlflow.upload import Uploader
    from duelbench.sweep.runner import publish

    contents = sweep.read()
    publish(sweep, contents, report_files(contents.measured, []), Uploader(uri, None))
    return sweep

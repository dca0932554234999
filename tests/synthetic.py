"""Large sweeps without the wait: made-up timings go through the real summary and store."""

import random
from dataclasses import replace

from duelbench.cells import workloads_of
from duelbench.config.planning import plan_sweep
from duelbench.measure.contest import Contest
from duelbench.measure.process import Failure
from duelbench.measure.summary import results_of
from duelbench.results import Sample
from duelbench.store.folder import Origin, create_sweep

FOUR_SETUPS = "framework=torch,tf accelerator=none,torchscript,xla"
STUDY = f"model=glob(*,exclude=tiny*) shape=study {FOUR_SETUPS}"


def plausible(cell):
    """Milliseconds, or a status. XLA wins small shapes and loses large ones."""
    tokens = cell.workload.batch * cell.workload.seq_len
    if cell.workload.seq_len > 512 and "gpt2" not in cell.workload.model.name:
        return "too_long"
    if tokens > 4096 and cell.setup.framework.name == "torch":
        return "oom"
    fixed, per_token = {
        "eager": (20, 1),
        "torchscript": (15, 1),
        "graph": (14, 1.1),
        "xla": (5, 1.2),
    }[cell.setup.mode]
    return fixed + per_token * tokens


def results_for(command, latency=plausible, noise=0.02, offset=0.0, seed=0):
    """The plan, and its results by workload. ``offset`` is the spread between processes."""
    plan = plan_sweep(command.split() if isinstance(command, str) else command).plan
    generator, measure = random.Random(seed), plan.settings.measure
    workloads = []
    for rivals in workloads_of(plan.cells):
        contest = Contest(rivals, measure)
        for entry in contest.entries:
            entry.python, entry.threads = entry.cell.setup.python or "python", 1
            if isinstance(ms := latency(entry.cell), str):
                entry.failure = Failure(ms, f"made-up {ms}")
                continue
            for process in range(measure.processes):
                own_ms = ms * generator.lognormvariate(0, offset)
                entry.samples += [
                    Sample(process, turn, own_ms * generator.lognormvariate(0, noise))
                    for turn in range(10)
                ]
            compiling_s = {"xla": 3.0, "torchscript": 1.0}.get(entry.cell.setup.mode, 0)
            entry.firsts = {"load_s": 1.0, "prepare_s": compiling_s + ms / 1000}
            tokens = entry.cell.workload.batch * entry.cell.workload.seq_len
            entry.peaks = {"peak_memory_mb": 500.0 + tokens, "output_error": 1e-6}
        workloads.append(results_of(contest, 10**10))
    return plan, workloads


def records_for(*arguments, **options):
    _, workloads = results_for(*arguments, **options)
    records = (result.record for results in workloads for result in results)
    return [replace(record, tags=record.tags | {"sweep": "made-up"}) for record in records]


def sweep_in(folder, command, *arguments, **options):
    plan, workloads = results_for(command, *arguments, **options)
    sweep = create_sweep(str(folder), plan, Origin(f"duelbench {command}"))
    for results in workloads:
        sweep.save(results)
    return sweep

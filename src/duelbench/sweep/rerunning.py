"""Find stored runs in MLflow, and plan the sweep that measures their cells again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from duelbench.config.planning import Planned
from duelbench.config.rerun_plan import Original, plan_rerun, read_tracking
from duelbench.core.keys import Tracking
from duelbench.core.results import Result
from duelbench.store.address import resolve_uri


@dataclass(frozen=True)
class Rerun:
    """A planned sweep, and the runs that it repeats."""

    planned: Planned
    originals: dict[str, Result]  # by their runs' ids


def rerun_of(
    run_ids: Sequence[str],
    run_filter: str | None,
    overrides: Sequence[str],
    *,
    config_dirs: Sequence[str],
    trust: bool,
) -> Rerun:
    """Return the re-run of the runs that match the filter, or else of those with these ids.

    ``trust`` lets their stored configs choose the code that runs. The new runs go to the first
    original's experiment, unless the overrides name another.
    """
    tracking = read_tracking(overrides, config_dirs)
    uri = resolve_uri(tracking.uri)
    # MLflow is slow to import, which a refusal should not cost.
    from duelbench.store.mlflow import runs

    reader = runs.Reader(uri, tracking.experiment if run_filter else None)
    if run_filter:
        selected = reader.cells_matching(run_filter)
    else:
        selected = [reader.cell(run_id) for run_id in dict.fromkeys(run_ids)]
    results = {run.info.run_id: runs.result_of(run) for run in selected}

    originals = []
    for run in selected:
        result = results[run.info.run_id]
        was_baseline = result.label == result.baseline
        originals.append(
            Original(run.info.run_id, reader.config_of(run), was_baseline, run.info.start_time)
        )
    planned = plan_rerun(originals, overrides, config_dirs, trust)

    experiment = tracking.experiment or reader.experiment_of(selected[0])
    plan = replace(planned.plan, tracking=Tracking(uri, experiment))
    repeated = {cell.rerun_of: results[cell.rerun_of] for cell in plan.cells if cell.rerun_of}
    return Rerun(replace(planned, plan=plan), repeated)

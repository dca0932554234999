"""``duelbench rerun RUN_ID... | --filter FILTER [KEY=VALUE...]``"""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from duelbench.commands.arguments import run_id_in, split_overrides
from duelbench.commands.sweep import preview
from duelbench.config.rerun_plan import Original, plan_rerun, read_tracking
from duelbench.core.keys import Tracking
from duelbench.errors import BadInput
from duelbench.store.address import resolve_uri
from duelbench.sweep import starting


def main(options: Namespace) -> int:
    words, overrides = split_overrides(options.arguments)
    run_ids = [run_id.lower() for word in words for run_id in word.split(",") if run_id]
    if bool(run_ids) == bool(options.filter):
        raise BadInput(
            "rerun takes either run ids or a filter, such as --filter \"tags.status = 'oom'\"."
        )
    run_ids = list(map(run_id_in, run_ids))
    tracking = read_tracking(overrides, options.config_dir)
    uri = resolve_uri(tracking.uri)
    from duelbench.store.mlflow import runs

    reader = runs.Reader(uri, tracking.experiment if options.filter else None)
    selected: list[Any] = [reader.cell(run_id) for run_id in dict.fromkeys(run_ids)]
    selected = selected or reader.cells_matching(options.filter)
    old = {run.info.run_id: runs.result_of(run) for run in selected}
    originals = [
        Original(
            run.info.run_id,
            reader.config_of(run),
            old[run.info.run_id].label == old[run.info.run_id].baseline,
            run.info.start_time,
        )
        for run in selected
    ]
    planned = plan_rerun(originals, overrides, options.config_dir, options.trust)
    experiment = tracking.experiment or reader.experiment_of(selected[0])
    planned = replace(planned, plan=replace(planned.plan, tracking=Tracking(uri, experiment)))
    if options.dry_run:
        return preview(planned)
    repeated = {cell.rerun_of: old[cell.rerun_of] for cell in planned.plan.cells if cell.rerun_of}
    return starting.start(planned, options.typed, repeated)[0]

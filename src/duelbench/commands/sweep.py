"""``duelbench [-m] KEY=VALUE...``"""

import contextlib
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import yaml

from duelbench.config import schema
from duelbench.config.planning import Planned, plan_sweep
from duelbench.keys import Tracking
from duelbench.report import dry_run
from duelbench.results import Result
from duelbench.secrecy import scrubbed, shown, without_password
from duelbench.store.address import default_uri, experiment_name, resolve_uri


def main(options: Namespace) -> int:
    planned = plan_sweep(options.arguments, options.config_dir)
    if options.cfg:
        trees = (scrubbed(schema.tree_of(cell, planned.plan)) for cell in planned.plan.cells)
        print(yaml.safe_dump_all(trees, sort_keys=False, allow_unicode=True), end="")
        return 0
    return start(planned, options.typed, options.dry_run)


def start(
    planned: Planned,
    typed: Sequence[str],
    is_dry_run: bool,
    epilogue: Callable[[list[Result]], None] = lambda results: None,
) -> int:
    plan = planned.plan
    uri = resolve_uri(plan.tracking.uri)
    for note in planned.notes:
        print(note, file=sys.stderr)
    if is_dry_run:
        print(dry_run.describe(plan))
        return 0
    # These are slow to import, which neither a refusal nor a dry run should cost.
    from duelbench.commands.run_sweep import run_sweep, store_opener
    from duelbench.launch.watch import check_can_launch
    from duelbench.store.folder import Origin, create_sweep

    check_can_launch(planned.launcher)
    experiment = experiment_name(plan.tracking.experiment)
    open_store = store_opener(uri, experiment)
    origin = Origin(
        command=shlex.join(["duelbench", *map(shown, typed)]),
        store_is_default=uri == default_uri(),
        summary_run_id=os.environ.get("MLFLOW_RUN_ID"),
    )
    plan = replace(
        plan, tracking=Tracking(without_password(uri), experiment or open_store().experiment)
    )
    sweep = create_sweep(planned.sweep_dir, plan, origin, planned.launcher, planned.is_fixed_dir)
    with sweep.claimed(), _in_environment(planned.secrets):
        return run_sweep(sweep, sweep.read(), open_store, epilogue=epilogue)


@contextlib.contextmanager
def _in_environment(secrets: Mapping[str, str]) -> Iterator[None]:
    """Workers and jobs inherit them from here, so no file has to hold them."""
    before = {name: os.environ[name] for name in secrets if name in os.environ}
    os.environ.update(secrets)
    try:
        yield
    finally:
        for name in secrets:
            os.environ.pop(name, None)
        os.environ.update(before)

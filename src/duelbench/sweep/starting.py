"""Start a planned sweep: check its store and its launcher, and hand it to the runner.

The runner is slow to import, which neither a refusal nor a dry run should cost. So this module
imports it only once a sweep is sure to start.
"""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from duelbench.config.planning import Planned
from duelbench.core.keys import Tracking
from duelbench.core.results import Result
from duelbench.core.secrecy import shown, without_password
from duelbench.measure.workers.placement import check_room
from duelbench.store.address import default_uri, experiment_name, resolve_uri
from duelbench.sweep.streams import outliving_readers

if TYPE_CHECKING:
    from duelbench.sweep.runner import Destination


@outliving_readers()
def start(
    planned: Planned,
    typed: Sequence[str],
    originals: Mapping[str, Result] | None = None,
    output: TextIO | None = None,
) -> tuple[int, Path]:
    """Run a new sweep to its end, and return the exit code and the sweep's folder.

    ``typed`` is the command's arguments, and ``originals`` has the runs that a re-run repeats,
    by their ids. The tables go to ``output``.
    """
    destination = destination_of(planned, typed)
    from duelbench.sweep.finishing import finish
    from duelbench.sweep.runner import Runner

    runner = Runner.create(planned, destination, originals=originals)
    with runner.sweep.claimed(), in_environment(planned.secrets):
        exit_code = finish(runner, runner.sweep.read(), output=output)
    return exit_code, runner.sweep.folder


def destination_of(planned: Planned, typed: Sequence[str]) -> "Destination":
    """Print the plan's notes, check its launcher and its store, and return where it goes."""
    uri = resolve_uri(planned.plan.tracking.uri)
    check_cores(planned)
    print_notes(planned)
    from duelbench.store.folder.sweep_folder import Origin
    from duelbench.sweep.launchers.watch import check_can_launch
    from duelbench.sweep.runner import Destination, store_opener

    check_can_launch(planned.launcher)
    experiment = experiment_name(planned.plan.tracking.experiment)
    open_store = store_opener(uri, experiment)
    origin = Origin(
        command=shlex.join(["duelbench", *map(shown, typed)]),
        store_is_default=uri == default_uri(),
        summary_run_id=os.environ.get("MLFLOW_RUN_ID"),
    )
    tracking = Tracking(without_password(uri), experiment or open_store().experiment)
    return Destination(uri=uri, tracking=tracking, origin=origin, open_store=open_store)


def check_cores(planned: Planned) -> None:
    """Refuse more instances than this machine has cores for. A cluster's node judges for itself."""
    if planned.launcher.name != "submitit_slurm":
        check_room(cell.setup for cell in planned.plan.cells)


def print_notes(planned: Planned) -> None:
    """Print what planning has to remark, to standard error."""
    on_secrets = [
        f"env.{name} looks secret, so only its name is stored." for name in planned.secrets
    ]
    for note in (*planned.notes, *planned.hydra.notes, *on_secrets):
        print(note, file=sys.stderr)


@contextlib.contextmanager
def in_environment(secrets: Mapping[str, str]) -> Iterator[None]:
    """Set these variables in this process while the block runs.

    Workers and jobs inherit them from here, so no file has to hold them.
    """
    before = {name: os.environ[name] for name in secrets if name in os.environ}
    os.environ.update(secrets)
    try:
        yield
    finally:
        for name in secrets:
            os.environ.pop(name, None)
        os.environ.update(before)

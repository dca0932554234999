"""``duelbench [-m] KEY=VALUE...``"""

import contextlib
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from duelbench.commands.streams import outliving_readers
from duelbench.config import showing
from duelbench.config.planning import Planned, plan_sweep
from duelbench.errors import BadInput
from duelbench.keys import Tracking
from duelbench.report import dry_run
from duelbench.results import Result
from duelbench.secrecy import shown, without_password
from duelbench.store.address import default_uri, experiment_name, resolve_uri

if TYPE_CHECKING:
    from duelbench.store.folder import Origin
    from duelbench.store.upload import Uploader


def main(options: Namespace) -> int:
    if options.package and not options.cfg:
        raise BadInput("--package picks a part of what --cfg prints. Add --cfg job.")
    if options.info:
        showing.print_info(options.info, options.arguments, options.config_dir, options.config_name)
        return 0
    planned = plan_sweep(options.arguments, options.config_dir, options.config_name)
    if options.cfg:
        print(showing.configs(planned, options.cfg, options.package, options.resolve), end="")
        return 0
    return preview(planned) if options.dry_run else start(planned, options.typed)[0]


def preview(planned: Planned) -> int:
    resolve_uri(planned.plan.tracking.uri)
    _print_notes(planned)
    print(dry_run.describe(planned.plan))
    return 0


@dataclass(frozen=True)
class Opening:
    """Where a command's sweeps go, and what they say of their origin."""

    uri: str
    tracking: Tracking
    origin: "Origin"
    open_store: Callable[[], "Uploader"]


def opening_of(planned: Planned, typed: Sequence[str]) -> Opening:
    uri = resolve_uri(planned.plan.tracking.uri)
    _print_notes(planned)
    # These are slow to import, which neither a refusal nor a dry run should cost.
    from duelbench.commands.run_sweep import store_opener
    from duelbench.launch.watch import check_can_launch
    from duelbench.store.folder import Origin

    check_can_launch(planned.launcher)
    experiment = experiment_name(planned.plan.tracking.experiment)
    open_store = store_opener(uri, experiment)
    origin = Origin(
        command=shlex.join(["duelbench", *map(shown, typed)]),
        store_is_default=uri == default_uri(),
        summary_run_id=os.environ.get("MLFLOW_RUN_ID"),
    )
    tracking = Tracking(without_password(uri), experiment or open_store().experiment)
    return Opening(uri, tracking, origin, open_store)


@outliving_readers()
def start(
    planned: Planned,
    typed: Sequence[str],
    originals: Mapping[str, Result] | None = None,
    output: TextIO | None = None,
) -> tuple[int, Path]:
    """The exit code, and the new sweep's folder. Its tables go to ``output``."""
    opening, hydra = opening_of(planned, typed), planned.hydra
    from duelbench.commands.run_sweep import run_sweep
    from duelbench.store.finding import remember
    from duelbench.store.folder import create_sweep

    plan, origin = replace(planned.plan, tracking=opening.tracking), opening.origin
    extras = showing.hydra_files(planned)
    sweep = create_sweep(
        hydra.sweep_dir, plan, origin, planned.launcher, hydra.is_fixed_dir, extras, originals
    )
    if not remember(sweep):
        print("Cannot write .duelbench here, so name the sweep in later commands.", file=sys.stderr)
    with sweep.claimed(), in_environment(planned.secrets):
        code = run_sweep(sweep, sweep.read(), opening.open_store, output=output)
    return code, sweep.folder


def _print_notes(planned: Planned) -> None:
    hidden = (f"env.{name} looks secret, so only its name is stored." for name in planned.secrets)
    for note in (*planned.notes, *planned.hydra.notes, *hidden):
        print(note, file=sys.stderr)


@contextlib.contextmanager
def in_environment(secrets: Mapping[str, str]) -> Iterator[None]:
    """Workers and jobs inherit them from here, so no file has to hold them."""
    before = {name: os.environ[name] for name in secrets if name in os.environ}
    os.environ.update(secrets)
    try:
        yield
    finally:
        for name in secrets:
            os.environ.pop(name, None)
        os.environ.update(before)

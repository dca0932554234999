"""Start a planned sweep: open its store, create its folder, and run it."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from duelbench.config import showing
from duelbench.config.planning import Planned
from duelbench.core.keys import Tracking
from duelbench.core.results import Result
from duelbench.core.secrecy import shown, without_password
from duelbench.store.address import default_uri, experiment_name, resolve_uri
from duelbench.sweep.streams import outliving_readers

if TYPE_CHECKING:
    from duelbench.store.folder.sweep_folder import Origin
    from duelbench.store.mlflow.upload import Uploader


@dataclass(frozen=True)
class Opening:
    """Where a command's sweeps go, and what they say of their origin."""

    uri: str
    tracking: Tracking
    origin: "Origin"
    open_store: Callable[[], "Uploader"]


def opening_of(planned: Planned, typed: Sequence[str]) -> Opening:
    uri = resolve_uri(planned.plan.tracking.uri)
    print_notes(planned)
    # These are slow to import, which neither a refusal nor a dry run should cost.
    from duelbench.store.folder.sweep_folder import Origin
    from duelbench.sweep.launchers.watch import check_can_launch
    from duelbench.sweep.runner import store_opener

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
    from duelbench.store.folder.finding import remember
    from duelbench.store.folder.sweep_folder import create_sweep
    from duelbench.sweep.runner import run_sweep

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


def print_notes(planned: Planned) -> None:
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

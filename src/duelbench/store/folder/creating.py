"""Create a sweep's folder, in a place where nothing is in the way."""

import itertools
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from duelbench.config.launcher import Launcher
from duelbench.core.cells import Plan
from duelbench.core.formats import FORMAT
from duelbench.core.results import Result
from duelbench.errors import BadInput, StoreError
from duelbench.store.folder import (
    files,
    ownership,
    plan_document,
)
from duelbench.store.folder.sweep_folder import OWN_NAMES, PLAN, RESULTS, Origin, Sweep, new_id


def create_sweep(
    wished: str,
    plan: Plan,
    origin: Origin,
    launcher: Launcher | None = None,
    is_fixed: bool = True,
    extras: Mapping[str, str] | None = None,
    originals: Mapping[str, Result] | None = None,
) -> Sweep:
    """Create the wished folder, and write the plan into it.

    A folder that is not fixed, such as a dated one, gets a number if another sweep has it.
    ``extras`` are more files to keep, all in one subfolder, by their relative paths.
    """
    extras = extras or {}
    subfolders = {name.partition("/")[0] for name in extras}
    if clashes := subfolders.intersection(OWN_NAMES):
        raise BadInput(
            f"hydra.output_subdir={clashes.pop()} is one of the sweep's own names. Use another."
        )
    folder = _new_folder(Path(os.path.abspath(os.path.expanduser(wished))), is_fixed, subfolders)
    files.write_file(folder / ownership.LEDGER, "")
    ownership.write_reports(folder, extras)
    created = datetime.now().astimezone()
    origin = replace(origin, folder=str(folder))
    sweep = Sweep(folder, new_id(created), plan, origin, originals=originals or {})
    if launcher and launcher != Launcher():
        # This comes before the plan, or a resume after a crash could measure on the login node.
        sweep.save_launcher(launcher)
    files.write_file(sweep.folder / PLAN, json.dumps(document_of(sweep, created)))
    return sweep


def document_of(sweep: Sweep, created: datetime) -> dict[str, Any]:
    """Return what the sweep's ``sweep.json`` holds."""
    return {
        "format": FORMAT,
        "id": sweep.id,
        "created": created.isoformat(),
        "origin": vars(sweep.origin),
        "project": os.getcwd(),
        **plan_document.entries_of(sweep.plan, sweep.originals),
    }


def _new_folder(wished: Path, is_fixed: bool, subfolders: Collection[str]) -> Path:
    """Take the wished folder, or unless it is fixed, the first numbered one that no sweep has."""
    for number in itertools.count(1):
        folder = wished if number == 1 else wished.with_name(f"{wished.name}-{number}")
        try:
            _take(folder, subfolders)
            break
        except (BadInput, StoreError):
            belongs_to_a_sweep = os.path.lexists(folder / RESULTS)
            if is_fixed or not belongs_to_a_sweep:
                raise
    return folder


def _take(folder: Path, subfolders: Collection[str]) -> None:
    """Make the folder this sweep's, unless something is in the way.

    Two sweeps may start in one second. The folder belongs to whichever creates ``results``.
    """
    try:
        # Moving aside to "new-2" would leave a script to read the old results as this sweep's.
        if (folder / PLAN).exists() and (folder / RESULTS).exists():
            raise BadInput(f"hydra.sweep.dir={folder} holds a sweep. Resume it, or name another.")
        needed = (folder / name for name in (*OWN_NAMES, *subfolders))
        ownership.refuse_foreign(
            filter(os.path.lexists, needed), "Set hydra.sweep.dir to a new folder, or move them."
        )
        (folder / RESULTS).mkdir(parents=True)
    except OSError as error:
        raise StoreError.of("create", folder, error) from None

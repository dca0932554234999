"""The sweeps that were started in this folder, wherever they were put."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from duelbench.core.decision import DECISION, STAGE_TAG
from duelbench.errors import BadInput, Damaged
from duelbench.store import address, moving
from duelbench.store.folder.cellfiles import decision_in
from duelbench.store.folder.sweep_folder import PLAN, Sweep, open_sweep

_USUAL, _DEEPEST = Path("multirun"), 3
#: Holds one file for each sweep that lies elsewhere, with its path.
SIGNPOSTS = Path(".duelbench")


def remember(sweep: Sweep) -> bool:
    """Whether it can be found from here later on."""
    is_inside = sweep.folder.is_relative_to(Path.cwd())
    path = sweep.folder.relative_to(Path.cwd()) if is_inside else sweep.folder
    if path.parts[:1] == _USUAL.parts and 1 < len(path.parts) <= 1 + _DEEPEST:
        return True
    try:
        SIGNPOSTS.mkdir(exist_ok=True)
        (SIGNPOSTS / f"{sweep.id}.sweep").write_bytes(os.fsencode(path))
    except OSError:
        return False
    return True


def _plans() -> Iterator[Path]:
    for depth in range(1, _DEEPEST + 1):
        for folder in _USUAL.glob("*/" * depth):
            yield folder / PLAN
    for signpost in SIGNPOSTS.glob("*.sweep"):
        with contextlib.suppress(OSError):
            yield Path(os.fsdecode(signpost.read_bytes()), PLAN)


def sweeps_here() -> Iterator[tuple[datetime, str, Path]]:
    """When each was created, its id and its folder."""
    for path in filter(os.path.lexists, _plans()):
        try:
            plan = json.loads(path.read_bytes())
            yield datetime.fromisoformat(plan["created"]).astimezone(), str(plan["id"]), path.parent
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            # A damaged plan still counts, or "the latest" would quietly be an older sweep.
            yield datetime.fromtimestamp(path.lstat().st_mtime).astimezone(), "", path.parent


def folder_with_id(sweep_id: str) -> Path | None:
    return next((path for _, own_id, path in sweeps_here() if own_id == sweep_id), None)


def store_of(sweep: Sweep) -> str | None:
    """Return the sweep's store, or its copy if this is a copy of the project that it began in.

    A sweep that lies outside its project did not move, and so cannot tell that by itself.
    """
    path = address.sqlite_path((uri := sweep.store()) or "")
    if not (uri and path and os.path.exists(SIGNPOSTS / f"{sweep.id}.sweep")):
        return uri
    project = json.loads((sweep.folder / PLAN).read_bytes()).get("project", os.getcwd())
    here = moving.followed(str(path), [(Path(project), Path.cwd())])
    return address.uri_of(Path(here)) + "".join(uri.partition("?")[1:])


def last_stage(name: str | Path) -> Path:
    """Return the folder of a tune's last stage if this is a tune's own folder, and else this."""
    folder = Path(os.path.expanduser(name))
    if os.path.lexists(folder / PLAN):
        return Path(name)
    stages = {
        int(number[1]): plan.parent
        for plan in folder.glob(f"[1-9]*-*/{PLAN}")
        if (number := re.fullmatch(r"(\d+)-[a-z]+", plan.parent.name))
    }
    if stages and STAGE_TAG in open_sweep(stages[max(stages)]).plan.settings.tags:
        return stages[max(stages)]
    return Path(name)


def sweep_named(name: str | Path) -> str:
    """Return the folder or id of the sweep that a user means.

    A tune's folder stands for its last stage, and the folder that it handed over for its pick.
    """
    if not os.path.isdir(folder := Path(os.path.expanduser(name))):
        return str(name)
    if os.path.isfile(folder / DECISION) and not os.path.lexists(folder / PLAN):
        try:
            pick = decision_in((folder / DECISION).read_bytes(), folder / DECISION).pick
        except (OSError, Damaged):
            pick = None  # somebody else's file of that name
        if pick and pick.run_id:
            return pick.run_id
    return str(last_stage(folder))


def latest_here() -> Path:
    if latest := max(sweeps_here(), default=None):
        return latest[2]
    raise BadInput(f"there is no sweep under {_USUAL.absolute()}. Name a sweep's folder.")

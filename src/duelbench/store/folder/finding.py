"""The sweeps that were started in this folder, wherever they were put."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from duelbench.core.decision import DECISION, STAGE_TAG, TUNE
from duelbench.errors import BadInput, Damaged
from duelbench.store import address, moving
from duelbench.store.folder.cellfiles import decision_in
from duelbench.store.folder.sweep_folder import PLAN, Sweep, open_sweep

#: Holds a signpost for each sweep that lies outside the usual folder: a file with its path.
SIGNPOSTS = Path(".duelbench")

_USUAL_FOLDER = Path("multirun")
#: How far below the usual folder a sweep is looked for. A tune's stage is ``DATE/TIME/1-search``.
_SEARCH_DEPTH = 3
_STAGE_FOLDER = re.compile(r"(?P<number>\d+)-[a-z]+")


class _Listing(NamedTuple):
    """A sweep that was found. Of two, the later one is the greater."""

    created: datetime
    id: str  # empty if its plan is damaged
    folder: Path


def remember(sweep: Sweep) -> bool:
    """Leave a signpost to the sweep if it needs one. Return whether it can be found from here."""
    is_below_here = sweep.folder.is_relative_to(Path.cwd())
    path = sweep.folder.relative_to(Path.cwd()) if is_below_here else sweep.folder
    if _USUAL_FOLDER in path.parents[:_SEARCH_DEPTH]:
        return True
    try:
        SIGNPOSTS.mkdir(exist_ok=True)
        _signpost_of(sweep).write_bytes(os.fsencode(path))
    except OSError:
        return False
    return True


def _signpost_of(sweep: Sweep) -> Path:
    return SIGNPOSTS / f"{sweep.id}.sweep"


def _possible_folders() -> Iterator[Path]:
    """Yield every folder that may hold a sweep which was started here."""
    for depth in range(1, _SEARCH_DEPTH + 1):
        yield from _USUAL_FOLDER.glob("*/" * depth)
    for signpost in SIGNPOSTS.glob("*.sweep"):
        with contextlib.suppress(OSError):
            yield Path(os.fsdecode(signpost.read_bytes()))


def _sweeps_here() -> Iterator[_Listing]:
    return (_listing_of(folder) for folder in _possible_folders() if os.path.lexists(folder / PLAN))


def _listing_of(folder: Path, file: str = PLAN) -> _Listing:
    try:
        plan = json.loads((folder / file).read_bytes())
        created = datetime.fromisoformat(plan["created"])
        return _Listing(created.astimezone(), str(plan["id"]), folder)
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        # A damaged plan still counts, or "the latest" would quietly be an older sweep.
        modified = datetime.fromtimestamp((folder / file).lstat().st_mtime)
        return _Listing(modified.astimezone(), "", folder)


def folder_with_id(sweep_id: str) -> Path | None:
    """Return the folder of that sweep, if it was started here."""
    return next((sweep.folder for sweep in _sweeps_here() if sweep.id == sweep_id), None)


def latest_folder() -> Path | None:
    """Return the folder of the latest sweep that was started here, if there is any."""
    latest = max(_sweeps_here(), default=None)
    return latest.folder if latest else None


def latest_here() -> Path:
    """Return the folder of the latest sweep that was started here, which there must be."""
    if folder := latest_folder():
        return folder
    raise BadInput(f"there is no sweep under {_USUAL_FOLDER.absolute()}. Name a sweep's folder.")


def latest_tune() -> Path | None:
    """Return the folder of the latest tune that was started here, unless a sweep came after it."""
    tunes = (_listing_of(folder, TUNE) for folder in _possible_folders() if is_tune(folder))
    latest = max([*_sweeps_here(), *tunes], default=None)
    if not latest:
        return None
    is_a_stage = _STAGE_FOLDER.fullmatch(latest.folder.name)
    folder = latest.folder.parent if is_a_stage else latest.folder
    return folder if is_tune(folder) else None


def is_tune(folder: Path) -> bool:
    """Return whether this is a tune's own folder, of a release whose tunes can be resumed."""
    return os.path.lexists(folder / TUNE) and not os.path.lexists(folder / PLAN)


def store_of(sweep: Sweep) -> str | None:
    """Return the sweep's store, or its copy if this is a copy of the project that it began in.

    A sweep that lies outside its project did not move, and so cannot tell that by itself.
    """
    uri = sweep.store()
    if not uri:
        return uri
    store = address.sqlite_path(uri)
    if not store or not os.path.exists(_signpost_of(sweep)):
        return uri
    project = json.loads((sweep.folder / PLAN).read_bytes()).get("project", os.getcwd())
    store_here = moving.followed(str(store), [(Path(project), Path.cwd())])
    return address.with_sqlite_path(uri, Path(store_here))


def sweep_named(name: str | Path) -> str:
    """Return the folder or id of the sweep that a user means.

    A tune's folder stands for its last stage, and the folder that it handed over for its pick.
    """
    folder = Path(os.path.expanduser(name))
    if not os.path.isdir(folder):
        return str(name)
    return _run_id_of_pick(folder) or str(last_stage(folder))


def _run_id_of_pick(folder: Path) -> str | None:
    """Return the id of the pick's run, if this is a folder that a tune handed over."""
    path = folder / DECISION
    if not os.path.isfile(path) or os.path.lexists(folder / PLAN):
        return None
    try:
        pick = decision_in(path.read_bytes(), path).pick
    except (OSError, Damaged):
        return None  # it is somebody else's file of that name
    return pick.run_id if pick else None


def last_stage(name: str | Path) -> Path:
    """Return the folder of a tune's deciding race if this is a tune's own folder, and else this.

    Until there is a decision, that is its last race.
    """
    folder = Path(os.path.expanduser(name))
    if os.path.lexists(folder / PLAN):
        return Path(name)
    stages_by_number = {}
    for plan in folder.glob(f"[1-9]*-*/{PLAN}"):
        if match := _STAGE_FOLDER.fullmatch(plan.parent.name):
            stages_by_number[int(match["number"])] = plan.parent
    if not stages_by_number:
        return Path(name)
    last = stages_by_number[max(stages_by_number)]
    sweep = open_sweep(last)
    if STAGE_TAG not in sweep.plan.settings.tags:
        return Path(name)
    decision = sweep.decision()
    deciding = (
        folder / Path(decision.races[-1].folder).name if decision and decision.races else last
    )
    return deciding if deciding in stages_by_number.values() else last

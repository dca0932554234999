"""The sweeps that were started in this folder, wherever they were put."""

import contextlib
import json
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from duelbench.errors import BadInput
from duelbench.store.folder import PLAN, Sweep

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


def latest_here() -> Path:
    if latest := max(sweeps_here(), default=None):
        return latest[2]
    raise BadInput(f"there is no sweep under {_USUAL.absolute()}. Name a sweep's folder.")

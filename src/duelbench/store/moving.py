"""Follow a project's folder that was moved or copied. MLflow and configs hold absolute paths."""

import contextlib
import json
import os
import shlex
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from duelbench.store.address import portable_uri, uri_of

#: An experiment's tag: the folders where its SQLite store has been before.
EARLIER_FOLDERS = "earlier_folders"
ARTIFACTS = "mlruns"

#: From where to where a project went.
Move = tuple[Path, Path]


def move_of(project: str | None, before: str, now: Path) -> list[Move]:
    """If a sweep's folder, which was ``before``, has taken its project along."""
    if not project or not Path(before).is_relative_to(project) or Path(before) == now:
        return []
    inner = Path(before).relative_to(project).parts
    kept = len(now.parts) - len(inner)
    return [(Path(project), Path(*now.parts[:kept]))] if now.parts[kept:] == inner else []


def followed(path: Any, moves: Sequence[Move]) -> Any:
    """Where a file of the project is now. Anything else stays as it is."""
    for old, new in moves if isinstance(path, str) else ():
        if Path(path).is_relative_to(old) and (now := new / Path(path).relative_to(old)).exists():
            return str(now)
    return path


def followed_config(document: Any, moves: Sequence[Move]) -> Any:
    """A cell's stored config, with the project's own checkpoint, data, code and interpreter."""
    if not moves or not isinstance(document, dict):
        return document
    paths = document.keys() & {"python", "module_dir", "data"}
    document = document | {name: followed(document[name], moves) for name in paths}
    for section, key in (("model", "source"), ("framework", "path")):
        if isinstance(node := document.get(section), dict) and key in node:
            document[section] = node | {key: followed(node[key], moves)}
    return document


def repoint_artifacts(store: Path) -> None:
    """Have an SQLite store use the ``mlruns`` that came along with it, and not the old one.

    MLflow has no call for this. Artifacts that were put somewhere else on purpose stay there.
    """
    if not os.access(store, os.W_OK):
        return
    with contextlib.closing(sqlite3.connect(store, timeout=30)) as database, database:
        experiments = database.execute("SELECT experiment_id, artifact_location FROM experiments")
        for experiment, location in experiments.fetchall():
            if found := _elsewhere(location, store.parent):
                _repoint(database, store, experiment, *found)


def _elsewhere(location: str | None, home: Path) -> tuple[Path, Path] | None:
    """The folder whose ``mlruns`` holds this location, and where that would be at ``home``."""
    address = urlsplit(location or "")
    parts = Path(unquote(address.path) if address.scheme else location or "").parts
    if address.scheme not in ("", "file") or ARTIFACTS not in parts:
        return None
    at = len(parts) - 1 - parts[::-1].index(ARTIFACTS)
    old = Path(*parts[:at])
    return (
        None if os.path.realpath(old) == os.path.realpath(home) else (old, Path(home, *parts[at:]))
    )


def _repoint(
    database: sqlite3.Connection, store: Path, experiment: int, old: Path, location: Path
) -> None:
    of_experiment = "WHERE experiment_id = ?"
    runs = database.execute(f"SELECT run_uuid FROM runs {of_experiment}", [experiment]).fetchall()
    came_along = [run for (run,) in runs if (location / run).exists()]
    # Only duelbench puts an experiment straight into the mlruns beside its store.
    was_beside = location.name == ARTIFACTS and (
        os.path.exists(old / store.name) or not os.path.exists(old)
    )
    if not (came_along or was_beside):
        return
    # A run without files follows too, since an upload that was cut off would write to its place.
    moved = {
        run for (run,) in runs if not os.path.exists(old / location.relative_to(store.parent) / run)
    }
    database.executemany(
        "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?",
        [((location / run / "artifacts").as_uri(), run) for run in moved.union(came_along)],
    )
    models = f"SELECT model_id FROM logged_models {of_experiment}"
    for (model,) in database.execute(models, [experiment]).fetchall():
        if (files := location / "models" / model / "artifacts").exists():
            moving = "UPDATE logged_models SET artifact_location = ? WHERE model_id = ?"
            database.execute(moving, [files.as_uri(), model])
    # A description's command that names the store in full would write into the old one.
    was, now = uri_of(old / store.name), portable_uri(uri_of(store))
    database.execute(
        "UPDATE tags SET value = replace(value, ?, ?) WHERE key = 'mlflow.note.content' "
        f"AND run_uuid IN (SELECT run_uuid FROM runs {of_experiment})",
        [*(shlex.quote(f"mlflow.tracking_uri={uri}") for uri in (was, now)), experiment],
    )
    database.execute(
        f"UPDATE experiments SET artifact_location = ? {of_experiment}",
        [location.as_uri(), experiment],
    )
    tag = f"SELECT value FROM experiment_tags {of_experiment} AND key = ?"
    (earlier,) = database.execute(tag, [experiment, EARLIER_FOLDERS]).fetchone() or ["[]"]
    database.execute(
        "INSERT OR REPLACE INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)",
        [EARLIER_FOLDERS, json.dumps([str(old), *json.loads(earlier)][:20]), experiment],
    )

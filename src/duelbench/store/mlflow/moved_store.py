"""Mend an SQLite store that was moved or copied. MLflow keeps its artifacts' absolute paths.

MLflow has no call for this, so it is done in the store's own tables.
"""

import contextlib
import json
import os
import shlex
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from duelbench.store.address import portable_uri, uri_of

#: The folder of artifacts beside an SQLite store.
ARTIFACTS = "mlruns"
#: An experiment's tag: the folders where its SQLite store has been before, the latest first.
EARLIER_FOLDERS = "earlier_folders"

_MOST_EARLIER_FOLDERS = 20
_LOCK_TIMEOUT_S = 30


def repoint_artifacts(store: Path) -> None:
    """Have an SQLite store use the ``mlruns`` that came along with it, and not the old one.

    Artifacts that were put somewhere else on purpose stay there.
    """
    if not os.access(store, os.W_OK):
        return
    with contextlib.closing(sqlite3.connect(store, timeout=_LOCK_TIMEOUT_S)) as database, database:
        experiments = database.execute("SELECT experiment_id, artifact_location FROM experiments")
        for experiment_id, location in experiments.fetchall():
            old_location = _local_path(location or "")
            if not old_location or ARTIFACTS not in old_location.parts:
                continue
            experiment = _Experiment(database, store, experiment_id, old_location)
            if experiment.has_moved():
                experiment.repoint()


def _local_path(location: str) -> Path | None:
    """Return the folder that an artifact location names, or None if it is not on this machine."""
    address = urlsplit(location)
    if not address.scheme:
        return Path(location)
    return Path(unquote(address.path)) if address.scheme == "file" else None


@dataclass(frozen=True)
class _Experiment:
    """An experiment whose artifacts lie in some ``mlruns``, which may not be the store's own."""

    database: sqlite3.Connection
    store: Path
    id: int
    old_location: Path  # of its artifacts, as the store has it

    @property
    def old_home(self) -> Path:
        """The folder that holds that ``mlruns``."""
        upwards = (self.old_location, *self.old_location.parents)
        return next(folder.parent for folder in upwards if folder.name == ARTIFACTS)

    @property
    def new_location(self) -> Path:
        """Where its artifacts are if they came along with the store."""
        return self.store.parent / self.old_location.relative_to(self.old_home)

    def has_moved(self) -> bool:
        """Return whether it belongs beside the store, and yet points somewhere else."""
        if os.path.realpath(self.old_home) == os.path.realpath(self.store.parent):
            return False
        if any(map(self._came_along, self._run_ids())):
            return True
        # Only duelbench puts an experiment straight into the mlruns beside its store.
        was_copied = os.path.exists(self.old_home / self.store.name)
        was_moved = not os.path.exists(self.old_home)
        return self.new_location.name == ARTIFACTS and (was_copied or was_moved)

    def repoint(self) -> None:
        """Point the experiment, its runs and its models at the new location."""
        self._repoint_runs()
        self._repoint_models()
        self._repoint_commands()
        self.database.execute(
            "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
            [self.new_location.as_uri(), self.id],
        )
        self._note_old_home()

    def _run_ids(self) -> list[str]:
        runs = self.database.execute("SELECT run_uuid FROM runs WHERE experiment_id = ?", [self.id])
        return [run_id for (run_id,) in runs.fetchall()]

    def _came_along(self, run_id: str) -> bool:
        return (self.new_location / run_id).exists()

    def _repoint_runs(self) -> None:
        # A run without files follows too, or finishing its upload would write to the old place.
        following = [
            run_id
            for run_id in self._run_ids()
            if self._came_along(run_id) or not os.path.exists(self.old_location / run_id)
        ]
        self.database.executemany(
            "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?",
            [((self.new_location / run_id / "artifacts").as_uri(), run_id) for run_id in following],
        )

    def _repoint_models(self) -> None:
        models = self.database.execute(
            "SELECT model_id FROM logged_models WHERE experiment_id = ?", [self.id]
        )
        for (model_id,) in models.fetchall():
            artifacts = self.new_location / "models" / model_id / "artifacts"
            if artifacts.exists():
                self.database.execute(
                    "UPDATE logged_models SET artifact_location = ? WHERE model_id = ?",
                    [artifacts.as_uri(), model_id],
                )

    def _repoint_commands(self) -> None:
        """Mend each description whose command names the old store in full, and so writes to it."""
        old_key = shlex.quote(f"mlflow.tracking_uri={uri_of(self.old_home / self.store.name)}")
        new_key = shlex.quote(f"mlflow.tracking_uri={portable_uri(uri_of(self.store))}")
        self.database.execute(
            "UPDATE tags SET value = replace(value, ?, ?) WHERE key = 'mlflow.note.content' "
            "AND run_uuid IN (SELECT run_uuid FROM runs WHERE experiment_id = ?)",
            [old_key, new_key, self.id],
        )

    def _note_old_home(self) -> None:
        """Keep the old folder in a tag, by which the paths in stored configs can be followed."""
        tag = self.database.execute(
            "SELECT value FROM experiment_tags WHERE experiment_id = ? AND key = ?",
            [self.id, EARLIER_FOLDERS],
        ).fetchone()
        earlier = json.loads(tag[0]) if tag else []
        folders = [str(self.old_home), *earlier][:_MOST_EARLIER_FOLDERS]
        self.database.execute(
            "INSERT OR REPLACE INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)",
            [EARLIER_FOLDERS, json.dumps(folders), self.id],
        )

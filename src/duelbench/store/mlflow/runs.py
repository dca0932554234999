"""Find runs in MLflow."""

import contextlib
import functools
import gc
import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from duelbench.core import records
from duelbench.core.decision import DECISION, STAGE_TAG, Decision
from duelbench.core.results import Result, time_of
from duelbench.errors import BadInput
from duelbench.store import moving
from duelbench.store.address import sqlite_path
from duelbench.store.folder.cellfiles import CONFIG, decision_in
from duelbench.store.mlflow import chart_lines, moved_store, rerun_order
from duelbench.store.mlflow.connection import MlflowClient, MlflowException, connect, talking_to

#: How many runs one request asks for.
_PAGE = 1000
#: A run without these is no cell's, or is still being uploaded.
_TAGS_OF_EVERY_CELL = ("status", "cell_id", "setup")
#: These only serve the store, and are no facts about a cell.
_TAGS_OF_THE_STORE = ("sweep_folder", chart_lines.TAG, rerun_order.TAG)


def search(client: MlflowClient, experiment_ids: Sequence[str], where: str) -> Iterator[Any]:
    """Yield every run in these experiments that matches the filter."""
    if not experiment_ids:
        return
    token = None
    while True:
        with _without_garbage_collection():
            page = client.search_runs(
                list(experiment_ids), where, max_results=_PAGE, page_token=token
            )
        yield from page
        token = page.token
        if not token:
            return


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the collector, which would walk a page's 100,000 database objects again and again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def experiment_ids(client: MlflowClient) -> list[str]:
    """Return the ids of all experiments that are not deleted."""
    ids = []
    token = None
    while True:
        page = client.search_experiments(page_token=token)
        ids += [experiment.experiment_id for experiment in page]
        token = page.token
        if not token:
            return ids


def of_sweep(sweep_id: str) -> str:
    """Return the filter that matches all runs of a sweep."""
    if not re.fullmatch(r"[\w-]+", sweep_id):
        raise BadInput(f"{sweep_id} is no sweep id. One looks like 20260131-120000-a1b2c3.")
    return f"tags.sweep = '{sweep_id}'"


def summary_of(sweep_id: str) -> str:
    """Return the filter that matches a sweep's summary run, which holds its report."""
    return f"{of_sweep(sweep_id)} and tags.kind = 'summary'"


def is_summary(run: Any) -> bool:
    return bool(run.data.tags.get("kind") == "summary")


def is_cell(run: Any) -> bool:
    """Return whether the run is a cell's, and has its result.

    A run's params, metrics and tags arrive together, so its tags tell.
    """
    return all(tag in run.data.tags for tag in _TAGS_OF_EVERY_CELL)


def result_of(run: Any) -> Result:
    """Return the result that a cell's run holds."""
    tags = {
        name: value
        for name, value in run.data.tags.items()
        if not name.startswith("mlflow.") and name not in _TAGS_OF_THE_STORE
    }
    record = records.Record(run.data.params, run.data.metrics, tags | {"run_id": run.info.run_id})
    try:
        return replace(records.result_of(record), measured_at=time_of(run.info.start_time))
    except (ValueError, TypeError) as error:
        raise BadInput(f"run {run.info.run_id} has been altered ({error}). Leave it out.") from None


class Reader:
    """A store to read from. It searches the named experiment or else all, and creates nothing."""

    def __init__(self, uri: str, experiment: str | None = None) -> None:
        self.uri = uri
        self.client = connect(uri, create=False)
        self._experiment = experiment
        self._moves_of = functools.cache(self._read_moves)

    def matching(self, where: str) -> list[Any]:
        """Return all runs that match the filter."""
        with talking_to(self.uri):
            try:
                return list(search(self.client, self._experiment_ids(), where))
            except MlflowException as error:
                if error.error_code != "INVALID_PARAMETER_VALUE":
                    raise
                raise BadInput(
                    f"the filter {where} is not valid: {error.message}\n"
                    "Write it as in MLflow's search box: tags.status = 'oom' and metrics.batch > 2"
                ) from None

    def cells_matching(self, where: str) -> list[Any]:
        """Return the cells' runs that match the filter, of which there must be some."""
        cells = [run for run in self.matching(where) if is_cell(run)]
        if not cells:
            raise BadInput(f"no cell's run matches {where}. Try the filter in `duelbench ui`.")
        return cells

    def _experiment_ids(self) -> list[str]:
        if not self._experiment:
            return experiment_ids(self.client)
        experiment = self.client.get_experiment_by_name(self._experiment)
        if not experiment:
            raise BadInput(f"mlflow.experiment={self._experiment} does not exist. Leave it out.")
        return [experiment.experiment_id]

    def _run(self, run_id: str) -> Any:
        with talking_to(self.uri):
            try:
                return self.client.get_run(run_id)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                raise BadInput(
                    f"there is no run {run_id} in this store. Copy the id from the run's page, "
                    "or set mlflow.tracking_uri."
                ) from None

    def cell(self, run_id: str) -> Any:
        """Return the run with this id, which must be a cell's."""
        run = self._run(run_id)
        if is_cell(run):
            return run
        refusal = f"run {run_id} is not a cell's run."
        if sweep_id := run.data.tags.get("sweep"):
            refusal += f" For its whole sweep, use --filter \"tags.sweep = '{sweep_id}'\"."
        raise BadInput(refusal)

    def sweep_of(self, run_id: str) -> str:
        """Return the id of the sweep that the run belongs to."""
        if sweep_id := self._run(run_id).data.tags.get("sweep"):
            return str(sweep_id)
        raise BadInput(f"run {run_id} belongs to no sweep. Give a sweep's id or folder.")

    def has_run_of(self, sweep_id: str) -> bool:
        with talking_to(self.uri):
            ids = self._experiment_ids()
            if not ids:
                return False
            return bool(self.client.search_runs(ids, of_sweep(sweep_id), max_results=1))

    def latest_sweep(self) -> str | None:
        """Return the id of the sweep that has the newest run, if there is any."""
        with talking_to(self.uri):
            newest = self.client.search_runs(
                self._experiment_ids(), "tags.sweep != ''", max_results=1
            )
        return newest[0].data.tags["sweep"] if newest else None

    def experiment_of(self, run: Any) -> str:
        """Return the name of the run's experiment."""
        with talking_to(self.uri):
            return str(self.client.get_experiment(run.info.experiment_id).name)

    def artifact(self, run_id: str, name: str) -> bytes:
        """Return the content of one of the run's files."""
        with tempfile.TemporaryDirectory() as folder, talking_to(self.uri):
            return Path(self.client.download_artifacts(run_id, name, folder)).read_bytes()

    def decision_of(self, sweep_id: str) -> Decision | None:
        """Return the decision of the tune that the sweep is a race of, if there is one."""
        for run in self.matching(f"{summary_of(sweep_id)} and tags.`{STAGE_TAG}` != ''"):
            run_id = run.info.run_id
            with talking_to(self.uri):
                names = [file.path for file in self.client.list_artifacts(run_id)]
            if DECISION in names:
                return decision_in(self.artifact(run_id, DECISION), f"{DECISION} of run {run_id}")
        return None

    def config_of(self, run: Any) -> Any:
        """Return the run's stored config, with the paths that the project's files have now."""
        run_id = run.info.run_id
        moves = self._moves_of(run.info.experiment_id)
        try:
            config = yaml.safe_load(self.artifact(run_id, CONFIG))
        except yaml.YAMLError as error:
            raise BadInput(f"run {run_id} has an unusable {CONFIG}: {error}") from None
        return moving.followed_config(config, moves)

    def _read_moves(self, experiment_id: str) -> list[moving.Move]:
        """Return the moves that led here from each folder where an SQLite store has been."""
        store = sqlite_path(self.uri)
        if not store:
            return []
        with talking_to(self.uri):
            tags = self.client.get_experiment(experiment_id).tags
            old_folders = list(map(Path, json.loads(tags.get(moved_store.EARLIER_FOLDERS, "[]"))))
        # The store may lie below the project, which is the current folder. To find where that was,
        # follow the store's move backwards.
        moves_of_project = [
            (old_project, project)
            for old_folder in old_folders
            for project, old_project in moving.move_of(os.getcwd(), str(store.parent), old_folder)
        ]
        return moves_of_project or [(old_folder, store.parent) for old_folder in old_folders]

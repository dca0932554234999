"""Find runs in MLflow."""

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
from duelbench.store.mlflow import chart_lines, rerun_order
from duelbench.store.mlflow.connection import MlflowClient, MlflowException, connect, talking_to

_PAGE = 1000


def search(client: MlflowClient, experiment_ids: Sequence[str], where: str) -> Iterator[Any]:
    token = None
    while experiment_ids:
        # A page is some 100,000 database objects, which the collector would walk again and again.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            page = client.search_runs(
                list(experiment_ids), where, max_results=_PAGE, page_token=token
            )
        finally:
            if was_collecting:
                gc.enable()
        yield from page
        if not (token := page.token):
            return


def experiment_ids(client: MlflowClient) -> list[str]:
    ids, token = [], None
    while True:
        page = client.search_experiments(page_token=token)
        ids += [experiment.experiment_id for experiment in page]
        if not (token := page.token):
            return ids


def of_sweep(sweep_id: str) -> str:
    if not re.fullmatch(r"[\w-]+", sweep_id):
        raise BadInput(f"{sweep_id} is no sweep id. One looks like 20260131-120000-a1b2c3.")
    return f"tags.sweep = '{sweep_id}'"


def is_cell(run: Any) -> bool:
    """Not while it is being uploaded: its params, metrics and tags arrive together."""
    return all(tag in run.data.tags for tag in ("status", "cell_id", "setup"))


def result_of(run: Any) -> Result:
    tags = {key: value for key, value in run.data.tags.items() if not key.startswith("mlflow.")}
    for name in ("sweep_folder", chart_lines.TAG, rerun_order.TAG):
        tags.pop(name, None)  # of the store, and no fact about the cell
    record = records.Record(run.data.params, run.data.metrics, tags | {"run_id": run.info.run_id})
    try:
        return replace(records.result_of(record), measured_at=time_of(run.info.start_time))
    except (ValueError, TypeError) as error:
        raise BadInput(f"run {run.info.run_id} has been altered ({error}). Leave it out.") from None


class Reader:
    """Looks in the named experiment, or else in all of them. Never creates anything."""

    def __init__(self, uri: str, experiment: str | None = None) -> None:
        self.uri, self._experiment = uri, experiment
        self.client = connect(uri, create=False)
        self._moves_of = functools.cache(self._read_moves)

    def matching(self, where: str) -> list[Any]:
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
        if cells := [run for run in self.matching(where) if is_cell(run)]:
            return cells
        raise BadInput(f"no cell's run matches {where}. Try the filter in `duelbench ui`.")

    def _experiment_ids(self) -> list[str]:
        if self._experiment:
            if found := self.client.get_experiment_by_name(self._experiment):
                return [found.experiment_id]
            raise BadInput(f"mlflow.experiment={self._experiment} does not exist. Leave it out.")
        return experiment_ids(self.client)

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

    def sweep_of(self, run_id: str) -> str:
        if sweep_id := self._run(run_id).data.tags.get("sweep"):
            return str(sweep_id)
        raise BadInput(f"run {run_id} belongs to no sweep. Give a sweep's id or folder.")

    def has_run_of(self, sweep_id: str) -> bool:
        with talking_to(self.uri):
            ids = self._experiment_ids()
            return bool(ids and self.client.search_runs(ids, of_sweep(sweep_id), max_results=1))

    def latest_sweep(self) -> str | None:
        with talking_to(self.uri):
            newest = self.client.search_runs(
                self._experiment_ids(), "tags.sweep != ''", max_results=1
            )
        return newest[0].data.tags["sweep"] if newest else None

    def cell(self, run_id: str) -> Any:
        if not is_cell(run := self._run(run_id)):
            sweep = run.data.tags.get("sweep")
            cure = (
                f" For its whole sweep, use --filter \"tags.sweep = '{sweep}'\"." if sweep else ""
            )
            raise BadInput(f"run {run_id} is not a cell's run.{cure}")
        return run

    def experiment_of(self, run: Any) -> str:
        with talking_to(self.uri):
            return str(self.client.get_experiment(run.info.experiment_id).name)

    def artifact(self, run_id: str, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder, talking_to(self.uri):
            return Path(self.client.download_artifacts(run_id, name, folder)).read_bytes()

    def decision_of(self, sweep_id: str) -> Decision | None:
        where = f"{of_sweep(sweep_id)} and tags.kind = 'summary' and tags.`{STAGE_TAG}` != ''"
        for run_id in (run.info.run_id for run in self.matching(where)):
            with talking_to(self.uri):
                names = [file.path for file in self.client.list_artifacts(run_id)]
            if DECISION in names:
                return decision_in(self.artifact(run_id, DECISION), f"{DECISION} of run {run_id}")
        return None

    def _read_moves(self, experiment_id: str) -> list[moving.Move]:
        if not (store := sqlite_path(self.uri)):
            return []
        with talking_to(self.uri):
            tags = self.client.get_experiment(experiment_id).tags
            earlier = json.loads(tags.get(moving.EARLIER_FOLDERS, "[]"))
        # The store may lie below the project's folder, which is where we are.
        whole = (moving.move_of(os.getcwd(), str(store.parent), Path(old)) for old in earlier)
        moves = [(old, new) for move in whole for new, old in move]
        return moves or [(Path(old), store.parent) for old in earlier]

    def config_of(self, run: Any) -> Any:
        run_id, moves = run.info.run_id, self._moves_of(run.info.experiment_id)
        try:
            return moving.followed_config(yaml.safe_load(self.artifact(run_id, CONFIG)), moves)
        except yaml.YAMLError as error:
            raise BadInput(f"run {run_id} has an unusable {CONFIG}: {error}") from None

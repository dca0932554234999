"""Bring MLflow up to date with a sweep's folder. Doing it twice changes nothing."""

import os
import socket
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from duelbench.core.cells import grouped
from duelbench.core.colours import colour_of, colours_of
from duelbench.core.repository import is_hash
from duelbench.core.results import ANSWERS, Result, series_of
from duelbench.store.address import sqlite_path
from duelbench.store.folder.cellfiles import Saved
from duelbench.store.folder.sweep_folder import PLAN, Sweep
from duelbench.store.mlflow import descriptions, outcomes, rerun_order, runs
from duelbench.store.mlflow.connection import connect, experiment_for, talking_to
from duelbench.store.mlflow.experiment import add_sweep
from duelbench.store.mlflow.links import Links

#: How many characters every version of the server takes in a tag, and in a run's name.
_LONGEST_TAG = 5000
_LONGEST_RUN_NAME = 250
#: MLflow's comparison page plots whichever metric was logged first.
_FIRST_METRIC = "latency_mean_ms"


class Uploader:
    """Writes the runs of sweeps into one experiment of one store."""

    def __init__(self, uri: str, experiment: str | None, follow: Sweep | None = None) -> None:
        """Open the store, and create it and the experiment if need be.

        An experiment that holds runs of ``follow`` wins, since it may have been renamed.
        """
        self.uri = uri
        self.client = connect(uri, create=True)
        followed = self._experiment_of(follow) if follow else None
        self.experiment_id, self.experiment = followed or experiment_for(
            self.client, uri, experiment
        )
        #: The run of each cell that has been uploaded, by the cell's id.
        self.run_ids: dict[str, str] = {}
        #: The sweep's runs that the store had before, by their cells' ids. None until it is asked.
        self._earlier_runs: dict[str, list[Any]] | None = None
        self._links = Links(self.experiment_id)

    def _experiment_of(self, sweep: Sweep) -> tuple[str, str] | None:
        """Return the id and name of an experiment with runs of the sweep, its own if possible."""
        with talking_to(self.uri):
            all_ids = runs.experiment_ids(self.client)
            name = sweep.plan.tracking.experiment or "duelbench"
            named = self.client.get_experiment_by_name(name)
            named_ids = [named.experiment_id] if named and named.experiment_id in all_ids else []
            for ids in (named_ids, all_ids):
                if not ids:
                    continue
                sweeps_runs = self.client.search_runs(ids, runs.of_sweep(sweep.id), max_results=1)
                if sweeps_runs:
                    experiment = self.client.get_experiment(sweeps_runs[0].info.experiment_id)
                    return experiment.experiment_id, experiment.name
        return None

    def forget(self) -> None:
        """Ask the store again what it has: after a failure, a request may still have arrived."""
        self._earlier_runs = None

    def has_other_results(self, sweep: Sweep, saved: Iterable[Saved]) -> bool:
        """Return whether a copy of this folder, or its original, has uploaded what it never had."""
        result_ids = {cell.result_id for cell in saved}
        with talking_to(self.uri):
            return any(
                run.data.tags["result_id"] not in result_ids and not self._came_from(sweep, run)
                for run in self._search(runs.of_sweep(sweep.id))
                if "result_id" in run.data.tags
            )

    def _search(self, where: str) -> Iterable[Any]:
        return runs.search(self.client, [self.experiment_id], where)

    def _place_of(self, folder: Path | str) -> str:
        """Return the value of the tag ``sweep_folder``: a host and a path, or a relative path.

        It is relative to an SQLite store, so that it holds when both are moved or copied together.
        """
        if store := sqlite_path(self.uri):
            return os.path.relpath(folder, store.parent)
        return f"{socket.gethostname()}:{folder}"

    def _folder_at(self, place: str) -> Path | None:
        """Return the folder that ``_place_of`` has named so, or None if it is on another host."""
        if store := sqlite_path(self.uri):
            return store.parent / place
        host, _, path = place.partition(":")
        return Path(path) if host == socket.gethostname() else None

    def _came_from(self, sweep: Sweep, run: Any) -> bool:
        """Return whether the run is from the sweep's folder, or from one that was moved there."""
        place = run.data.tags.get("sweep_folder") or self._place_of(sweep.origin.folder)
        folder = self._folder_at(place)
        if folder is None:
            return False
        was_moved = not os.path.exists(folder / PLAN)
        return was_moved or folder.samefile(sweep.folder)

    def upload(self, sweep: Sweep, cells: Iterable[Saved]) -> int:
        """Give each cell one finished run. Return how many runs had to be written."""
        written = 0
        with talking_to(self.uri):
            if self._earlier_runs is None:
                sweeps_runs = self._search(runs.of_sweep(sweep.id))
                self._earlier_runs = grouped(
                    sweeps_runs, lambda run: run.data.tags.get("cell_id", "")
                )
            colours = _colours_in(sweep)
            for saved in cells:
                cell_id = saved.result.cell_id
                earlier = self._keep_one_run(sweep, saved, self._earlier_runs.pop(cell_id, []))
                run = earlier or self._create_run(sweep, saved)
                self.run_ids[cell_id] = run.info.run_id
                if not earlier or _is_unfinished(earlier):
                    self._complete_run(run.info.run_id, saved, colours)
                    written += 1
        return written

    def _keep_one_run(self, sweep: Sweep, saved: Saved, cells_runs: list[Any]) -> Any:
        """Return the cell's run for this very result, a finished one if possible, or else None.

        Its other runs from this folder are deleted. They are of a request that was sent twice, or
        of a result that was damaged and measured again.
        """
        matching = [run for run in cells_runs if run.data.tags.get("result_id") == saved.result_id]
        kept = min(matching, key=_is_unfinished, default=None)
        for run in cells_runs:
            if run is not kept and self._came_from(sweep, run):
                if _is_unfinished(run):
                    self.client.set_terminated(run.info.run_id, "KILLED")
                self.client.delete_run(run.info.run_id)
        return kept

    def _create_run(self, sweep: Sweep, saved: Saved) -> Any:
        """Create a run with only the tags by which an upload that is cut off finds it again."""
        identity = {
            "sweep": saved.result.sweep,
            "cell_id": saved.result.cell_id,
            "sweep_folder": self._place_of(sweep.folder),
            "result_id": saved.result_id,
        }
        return self.client.create_run(
            self.experiment_id,
            start_time=saved.started_ms,
            tags=identity,
            run_name=saved.name[:_LONGEST_RUN_NAME],
        )

    def _complete_run(self, run_id: str, saved: Saved, colours: Mapping[str, str]) -> None:
        """Log the cell's record and every file of its folder, and only then end the run."""
        record = saved.record
        tags = {**record.tags, **self._tags_for_the_ui(run_id, saved, colours)}
        self._log(run_id, record.params, record.metrics, tags, saved.ended_ms)
        self.client.log_artifacts(run_id, str(saved.folder))
        status = "FINISHED" if saved.result.status in ANSWERS else "FAILED"
        self.client.set_terminated(run_id, status, saved.ended_ms)

    def _tags_for_the_ui(
        self, run_id: str, saved: Saved, colours: Mapping[str, str]
    ) -> dict[str, str]:
        result = saved.result
        tags = {
            "mlflow.note.content": descriptions.of_cell(result, run_id, self.uri, self._links),
            "mlflow.runColor": colours.get(result.series) or colour_of(result.series),
        }
        if not result.rerun_of:  # a re-run gets this tag with its view, from its original
            tags[rerun_order.TAG] = rerun_order.value_of(result.sweep, result.position)
        commit = saved.record.tags.get("git_commit", "")
        if is_hash(commit):
            tags["mlflow.source.git.commit"] = commit  # the UI's column "Version"
        return tags

    def _log(
        self,
        run_id: str,
        params: Mapping[str, str],
        metrics: Mapping[str, float],
        tags: Mapping[str, str],
        at_ms: int,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        metric_names = sorted(metrics, key=lambda name: name != _FIRST_METRIC)
        self.client.log_batch(
            run_id,
            [Metric(name, metrics[name], at_ms, 0) for name in metric_names],
            [Param(name, value) for name, value in params.items()],
            [RunTag(name, value[:_LONGEST_TAG]) for name, value in tags.items()],
        )

    def summarise(
        self, sweep: Sweep, answer: str, reports: Mapping[str, str], is_good: bool
    ) -> str:
        """Write the sweep's own run, which holds its reports, and return that run's id."""
        identity = {"sweep": sweep.id, "kind": "summary"}
        command = sweep.origin.command
        with talking_to(self.uri):
            run_id = self._summary_run_id(sweep, identity)
            description = descriptions.of_summary(sweep.id, answer, command, run_id, self._links)
            to_decision = outcomes.links_of(self.client, self.experiment_id, sweep.decision())
            tags = {
                **identity,
                "command": command,
                "mlflow.note.content": to_decision + description,
                **sweep.plan.settings.tags,
            }
            self._log(run_id, params={}, metrics={}, tags=tags, at_ms=round(time.time() * 1000))
            self._log_reports(run_id, reports)
            self.client.set_terminated(run_id, "FINISHED" if is_good else "FAILED")
        return run_id

    def _summary_run_id(self, sweep: Sweep, identity: dict[str, str]) -> str:
        """Return the id of the sweep's own run: an earlier one, ``mlflow run``'s, or a new one."""
        earlier = list(self._search(runs.summary_of(sweep.id)))
        if earlier:
            return str(earlier[0].info.run_id)
        if run_id := self._project_run_id(sweep):
            return run_id
        name = f"report {sweep.id}"
        run = self.client.create_run(self.experiment_id, tags=identity, run_name=name)
        return str(run.info.run_id)

    def _project_run_id(self, sweep: Sweep) -> str | None:
        """Return the run that ``mlflow run`` made, if it is in this store and no other sweep's."""
        run_id = sweep.origin.summary_run_id
        if not run_id or not run_id.isalnum():
            return None
        matching = self._search(f"attributes.run_id = '{run_id}'")
        return run_id if any("sweep" not in run.data.tags for run in matching) else None

    def _log_reports(self, run_id: str, reports: Mapping[str, str]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, text in reports.items():
                path = Path(folder, name)
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(text.encode(errors="replace"))
            self.client.log_artifacts(run_id, folder)

    def add_links(self, results: Sequence[Result], summary_run_id: str) -> None:
        """Link from the experiment's page to these results, which have been uploaded."""
        uploaded = [replace(result, run_id=self.run_ids[result.cell_id]) for result in results]
        if uploaded:
            add_sweep(self.client, self.uri, self.experiment_id, uploaded, summary_run_id)


def _is_unfinished(run: Any) -> bool:
    return bool(run.info.status == "RUNNING")


def _colours_in(sweep: Sweep) -> dict[str, str]:
    """Return the colours that the setups will have in the report, where the batch is an axis."""
    return colours_of(series_of(cell.label, cell.workload.batch) for cell in sweep.plan.cells)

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
from duelbench.core.results import ANSWERS, Result
from duelbench.store.address import sqlite_path
from duelbench.store.folder.cellfiles import Saved
from duelbench.store.folder.sweep_folder import PLAN, Sweep
from duelbench.store.mlflow import descriptions, outcomes, rerun_order, runs
from duelbench.store.mlflow.connection import connect, experiment_for, talking_to
from duelbench.store.mlflow.experiment import add_sweep
from duelbench.store.mlflow.links import Links

_LONGEST_TAG = 5000  # in every version of the server


class Uploader:
    def __init__(self, uri: str, experiment: str | None, follow: Sweep | None = None) -> None:
        """The experiment that holds runs of ``follow`` wins, since it may have been renamed."""
        self.uri = uri
        self.client = connect(uri, create=True)
        found = self._experiment_of(follow) if follow else None
        self.experiment_id, self.experiment = found or experiment_for(self.client, uri, experiment)
        self._known: dict[str, list[Any]] | None = None
        self._links = Links(self.experiment_id)
        self.run_ids: dict[str, str] = {}  # by the cell's id

    def _experiment_of(self, sweep: Sweep) -> tuple[str, str] | None:
        with talking_to(self.uri):
            ids, where = runs.experiment_ids(self.client), runs.of_sweep(sweep.id)
            own = self.client.get_experiment_by_name(sweep.plan.tracking.experiment or "duelbench")
            for among in ([own.experiment_id] if own and own.experiment_id in ids else [], ids):
                for run in self.client.search_runs(among, where, max_results=1) if among else ():
                    experiment = self.client.get_experiment(run.info.experiment_id)
                    return experiment.experiment_id, experiment.name
        return None

    def forget(self) -> None:
        """Ask the store again what it has: after a failure, a request may still have arrived."""
        self._known = None

    def has_other_results(self, sweep: Sweep, saved: Iterable[Saved]) -> bool:
        """Whether a copy of this folder, or its original, has uploaded what this one never had."""
        ours = {cell.result_id for cell in saved}
        with talking_to(self.uri):
            return any(
                run.data.tags["result_id"] not in ours and not self._came_from(sweep, run)
                for run in runs.search(self.client, [self.experiment_id], runs.of_sweep(sweep.id))
                if "result_id" in run.data.tags
            )

    def _place_of(self, folder: Path | str) -> str:
        """Relative to an SQLite store, so that it holds when both are moved or copied together."""
        store = sqlite_path(self.uri)
        return (
            os.path.relpath(folder, store.parent) if store else f"{socket.gethostname()}:{folder}"
        )

    def _came_from(self, sweep: Sweep, run: Any) -> bool:
        """From this very folder, or from one that is gone because it was moved here."""
        place = run.data.tags.get("sweep_folder") or self._place_of(sweep.origin.folder)
        store, (host, _, path) = sqlite_path(self.uri), place.partition(":")
        if not store and host != socket.gethostname():
            return False
        folder = store.parent / place if store else Path(path)
        return not os.path.exists(folder / PLAN) or folder.samefile(sweep.folder)

    def upload(self, sweep: Sweep, cells: Iterable[Saved]) -> int:
        """Returns how many runs had to be written."""
        with talking_to(self.uri):
            if self._known is None:
                found = runs.search(self.client, [self.experiment_id], runs.of_sweep(sweep.id))
                self._known = grouped(found, lambda run: run.data.tags.get("cell_id", ""))
            colours = _colours_in(sweep)
            return sum(
                self._upload(sweep, saved, self._known.pop(saved.result.cell_id, []), colours)
                for saved in cells
            )

    def _upload(
        self, sweep: Sweep, saved: Saved, earlier: list[Any], colours: Mapping[str, str]
    ) -> bool:
        same = [run for run in earlier if run.data.tags.get("result_id") == saved.result_id]
        kept = min(same, key=lambda run: run.info.status == "RUNNING", default=None)
        for run in earlier:
            # Of a request that was sent twice, or of a result that was damaged and measured again.
            if run is not kept and self._came_from(sweep, run):
                if run.info.status == "RUNNING":
                    self.client.set_terminated(run.info.run_id, "KILLED")
                self.client.delete_run(run.info.run_id)
        if kept and kept.info.status != "RUNNING":
            self.run_ids[saved.result.cell_id] = kept.info.run_id
            return False
        identity = {"sweep": saved.result.sweep, "cell_id": saved.result.cell_id}
        identity["sweep_folder"] = self._place_of(sweep.folder)
        run = kept or self.client.create_run(
            self.experiment_id,
            start_time=saved.started_ms,
            tags=identity | {"result_id": saved.result_id},
            run_name=saved.name[:250],
        )
        run_id, record = run.info.run_id, saved.record
        self.run_ids[saved.result.cell_id] = run_id
        tags = {
            **record.tags,
            "mlflow.note.content": descriptions.of_cell(
                saved.result, run_id, self.uri, self._links
            ),
            "mlflow.runColor": colours.get(saved.result.series) or colour_of(saved.result.series),
        }
        if not saved.result.rerun_of:  # a re-run gets it with its view, from its original
            tags[rerun_order.TAG] = rerun_order.value_of(saved.result.sweep, saved.result.position)
        if is_hash(commit := tags.get("git_commit", "")):
            tags["mlflow.source.git.commit"] = commit  # the UI's column "Version"
        self._log(run_id, record.params, record.metrics, tags, saved.ended_ms)
        self.client.log_artifacts(run_id, str(saved.folder))
        state = "FINISHED" if saved.result.status in ANSWERS else "FAILED"
        self.client.set_terminated(run_id, state, saved.ended_ms)
        return True

    def _log(
        self,
        run_id: str,
        params: Mapping[str, str],
        metrics: Mapping[str, float],
        tags: dict[str, str],
        at_ms: int,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        self.client.log_batch(
            run_id,
            # The comparison page plots whichever comes first.
            [Metric(name, metrics[name], at_ms, 0) for name in sorted(metrics, key=_is_minor)],
            [Param(name, value) for name, value in params.items()],
            [RunTag(name, value[:_LONGEST_TAG]) for name, value in tags.items()],
        )

    def summarise(
        self, sweep: Sweep, answer: str, reports: Mapping[str, str], is_good: bool
    ) -> str:
        """The sweep's own run, which holds its report. Returns its id."""
        with talking_to(self.uri):
            where = f"{runs.of_sweep(sweep.id)} and tags.kind = 'summary'"
            found = [
                run.info.run_id for run in runs.search(self.client, [self.experiment_id], where)
            ]
            identity = {"sweep": sweep.id, "kind": "summary"}
            run_id = next(iter(found), None) or self._project_run(sweep)
            if run_id is None:
                run = self.client.create_run(
                    self.experiment_id, tags=identity, run_name=f"report {sweep.id}"
                )
                run_id = run.info.run_id
            command = sweep.origin.command
            description = descriptions.of_summary(sweep.id, answer, command, run_id, self._links)
            to_decision = outcomes.links_of(self.client, self.experiment_id, sweep.decision())
            tags = {"command": command, "mlflow.note.content": to_decision + description}
            tags |= sweep.plan.settings.tags
            self._log(run_id, {}, {}, identity | tags, round(time.time() * 1000))
            with tempfile.TemporaryDirectory() as folder:
                for name, text in reports.items():
                    Path(folder, name).parent.mkdir(exist_ok=True)
                    Path(folder, name).write_bytes(text.encode(errors="replace"))
                self.client.log_artifacts(run_id, folder)
            self.client.set_terminated(run_id, "FINISHED" if is_good else "FAILED")
            return run_id

    def add_links(self, results: Sequence[Result], summary_run_id: str) -> None:
        """From the experiment's page to these results, which have been uploaded."""
        if known := [replace(one, run_id=self.run_ids[one.cell_id]) for one in results]:
            add_sweep(self.client, self.uri, self.experiment_id, known, summary_run_id)

    def _project_run(self, sweep: Sweep) -> str | None:
        """The run that ``mlflow run`` made, if it is in this store and no other sweep's."""
        run_id = sweep.origin.summary_run_id
        if not run_id or not run_id.isalnum():
            return None
        found = runs.search(self.client, [self.experiment_id], f"attributes.run_id = '{run_id}'")
        return run_id if any("sweep" not in run.data.tags for run in found) else None


def _colours_in(sweep: Sweep) -> dict[str, str]:
    """Return the colours that the setups will have in the report, where the batch is an axis."""
    return colours_of(
        "".join(cell.label.rsplit(f"@batch{cell.workload.batch}", 1)) for cell in sweep.plan.cells
    )


def _is_minor(metric: str) -> bool:
    return metric != "latency_mean_ms"

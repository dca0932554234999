"""The links that ``duelbench ui`` prints for a sweep in the store."""

from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.core.results import Result
from duelbench.store.mlflow import experiment, runs
from duelbench.store.mlflow.links import MOST_COMPARED, Links
from duelbench.store.mlflow.views import View, paired_run_ids


@dataclass(frozen=True)
class LinkedSweep:
    """A sweep in the store, and the ways into MLflow's UI that show it."""

    id: str
    results: list[Result]
    links: dict[str, str]  # by their titles, from the ``#`` on


def link_sweep(reader: runs.Reader, sweep_id: str) -> LinkedSweep | None:
    """Return the sweep with its links, or None if the store has none of its cells.

    This also saves the sweep's views, which an old sweep no longer has, or never had.
    """
    all_runs = reader.matching(runs.of_sweep(sweep_id))
    first_cell = next(filter(runs.is_cell, all_runs), None)
    if not first_cell:
        return None
    experiment_id = first_cell.info.experiment_id
    sweep_runs = [run for run in all_runs if run.info.experiment_id == experiment_id]
    results = [runs.result_of(run) for run in sweep_runs if runs.is_cell(run)]
    results.sort(key=lambda result: result.position)
    summary_run_id = next((run.info.run_id for run in sweep_runs if runs.is_summary(run)), None)
    views = experiment.add_sweep(reader.client, reader.uri, experiment_id, results, summary_run_id)

    links = Links(experiment_id)
    titled = {_title_of(view): links.to_view(sweep_id, view.name) for view in views}
    titled["Runs, without a preset view" if views else "Runs"] = links.to_sweep(sweep_id)
    if summary_run_id:
        titled["Report, inside MLflow"] = links.to_report(summary_run_id)
    return LinkedSweep(sweep_id, results, titled | _comparison_link(results, links))


def _title_of(view: View) -> str:
    return f"{view.name} ({view.detail})" if view.detail else view.name


def _comparison_link(results: Sequence[Result], links: Links) -> dict[str, str]:
    """Return the titled link that compares re-runs with their originals, or else all timed runs."""
    run_ids = paired_run_ids(results) or [result.run_id for result in results if result.timing]
    if len(run_ids) < 2:
        return {}
    title = f"Compare the first {MOST_COMPARED}" if len(run_ids) > MOST_COMPARED else "Compare"
    return {title: links.to_comparison(run_ids)}

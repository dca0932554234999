"""Keep sweeps' views in the experiment's tags, and links to the latest in its description."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from duelbench.core.results import Result
from duelbench.errors import StoreError
from duelbench.store.mlflow import chart_lines, rerun_order, runs, views
from duelbench.store.mlflow.connection import MlflowClient, talking_to
from duelbench.store.mlflow.descriptions import as_text
from duelbench.store.mlflow.links import Links

#: How many sweeps the description lists. It is one tag, and older servers take 5,000 characters.
MOST_SWEEPS = 8
#: MLflow shows the description's first line above every table, whichever sweep that is of.
HEADING = "Unfold this box for the table, chart and report of each recent sweep."

_DESCRIPTION_TAG = "mlflow.note.content"
_KIND_TAG = "mlflow.experimentKind"
#: With this kind, the experiment opens on its runs and not on a page about GenAI.
_KIND = "custom_model_development"
_VIEW_PREFIX = "mlflow.sharedViewState."
_OUR_VIEW_TAG = re.compile(rf"{_VIEW_PREFIX}duelbench-[\w-]+\.[\w-]+")
#: A sweep's line in a stored description. Any other line is the user's, and stays.
_SWEEP_LINE = re.compile(
    r"^Sweep (?P<id>[\w-]+) \(.*\): \[Runs\]\(#/\S+\)(?:, \[[\w-]+\]\(#/\S+\))*$\n*", re.M
)
#: A line shows so many letters from the end of a model's name.
_MODEL_LETTERS = 50


def add_sweep(
    client: MlflowClient,
    uri: str,
    experiment_id: str,
    results: Sequence[Result],
    summary_run_id: str | None,
) -> list[views.View]:
    """Save the sweep's views, list it first in the description, and return the views.

    A store that refuses them has lost no result, so that only prints a note, and returns none.
    """
    try:
        with talking_to(uri):
            return _add_sweep(client, experiment_id, results, summary_run_id)
    except StoreError as error:
        print(f"The sweep's columns and chart were not saved. {error}", file=sys.stderr)
        return []


def _add_sweep(
    client: MlflowClient, experiment_id: str, results: Sequence[Result], summary_run_id: str | None
) -> list[views.View]:
    sweep_id = results[0].sweep
    sweep_views = views.views_of(sweep_id, results, _is_numbered(client, experiment_id, sweep_id))
    for view in sweep_views:
        _tag_runs(client, experiment_id, view)

    tags = client.get_experiment(experiment_id).tags
    line = _line_of(results, sweep_views, Links(experiment_id), summary_run_id)
    description = _with_first_line(tags.get(_DESCRIPTION_TAG, ""), sweep_id, line)
    new_tags = {
        **_tags_of_views(sweep_views, results[0]),
        _DESCRIPTION_TAG: description,
        _KIND_TAG: tags.get(_KIND_TAG) or _KIND,
        **_unlisted_views(tags, listed_sweeps=[sweep_id, *_lines_in(description)]),
    }
    for name, value in new_tags.items():
        if tags.get(name) != value:
            client.set_experiment_tag(experiment_id, name, value)
    return sweep_views


def _is_numbered(client: MlflowClient, experiment_id: str, sweep_id: str) -> bool:
    """Return whether the sweep's runs have the metric ``position``."""
    where = f"{runs.of_sweep(sweep_id)} and metrics.position > 0"
    return bool(client.search_runs([experiment_id], where, max_results=1))


def _tag_runs(client: MlflowClient, experiment_id: str, view: views.View) -> None:
    """Give the view's runs the tag that it groups or sorts them by."""
    if not (view.lines or view.reruns):
        return
    shown_runs = runs.search(client, [experiment_id], view.state["searchFilter"])
    tags_by_run = {run.info.run_id: run.data.tags for run in shown_runs}
    values: Mapping[str, str]
    if view.reruns:
        name = rerun_order.TAG
        values = rerun_order.missing_values(view.reruns, tags_by_run)
    else:
        name = chart_lines.TAG
        values = view.lines
    for run_id, tags in tags_by_run.items():
        if run_id in values and tags.get(name) != values[run_id]:
            client.set_tag(run_id, name, values[run_id])


def _tags_of_views(sweep_views: Sequence[views.View], first: Result) -> dict[str, str]:
    """Return the experiment's tags that hold these views, dated by the sweep's first result."""
    created_ms = round(first.measured_at.timestamp() * 1000) if first.measured_at else 0
    return {
        _VIEW_PREFIX + view.key: views.tag_of(view, first.sweep, created_ms) for view in sweep_views
    }


def _unlisted_views(tags: Mapping[str, str], listed_sweeps: Iterable[str]) -> dict[str, str]:
    """Return the tags that take the views of all other sweeps out of MLflow's menu."""
    listed_prefixes = tuple(_VIEW_PREFIX + views.key_of(sweep_id) for sweep_id in listed_sweeps)
    return {
        name: views.unlisted(value)
        for name, value in tags.items()
        if _OUR_VIEW_TAG.fullmatch(name) and not name.startswith(listed_prefixes)
    }


def _line_of(
    results: Sequence[Result],
    sweep_views: Sequence[views.View],
    links: Links,
    summary_run_id: str | None,
) -> str:
    """Return the sweep's line of the description, which ``_SWEEP_LINE`` has to match."""
    sweep_id = results[0].sweep
    first_model, *other_models = dict.fromkeys(result.model for result in results)
    models = as_text(first_model[-_MODEL_LETTERS:])
    if other_models:
        models += f" and {len(other_models)} more"
    targets = [f"[{view.name}]({links.to_view(sweep_id, view.name)})" for view in sweep_views]
    if summary_run_id:
        targets.append(f"[Report]({links.to_report(summary_run_id)})")
    return f"Sweep {sweep_id} ({models}): {', '.join(targets)}"


def _lines_in(description: str) -> dict[str, str]:
    """Return the lines of the sweeps that a description lists, by their ids."""
    return {line["id"]: line[0].strip() for line in _SWEEP_LINE.finditer(description)}


def _with_first_line(description: str, sweep_id: str, line: str) -> str:
    """Return the description with the user's own text, this sweep, and the latest other ones."""
    other_lines = [
        text for other_id, text in _lines_in(description).items() if other_id != sweep_id
    ]
    users_text = _SWEEP_LINE.sub("", description).replace(HEADING, "").strip("\n")
    paragraphs = [users_text] if users_text else []
    if other_lines:
        paragraphs.append(HEADING)
    return "\n\n".join([*paragraphs, line, *other_lines[: MOST_SWEEPS - 1]])


def saved_links(experiment_id: str, tags: Mapping[str, str], sweep_id: str) -> dict[str, str]:
    """Return, by their names, links to the sweep's views that are among the experiment's tags."""
    return {
        name: Links(experiment_id).to_view(sweep_id, name)
        for name in (views.RUNS, views.CHART, views.RERUNS)
        if _VIEW_PREFIX + views.key_of(sweep_id, name) in tags
    }

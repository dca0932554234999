"""Keep sweeps' views in the experiment's tags, and links to the latest in its description."""

import re
import sys
from collections.abc import Mapping, Sequence

from duelbench.core.results import Result
from duelbench.errors import StoreError
from duelbench.store.mlflow import chart_lines, rerun_order, runs, views
from duelbench.store.mlflow.connection import MlflowClient, talking_to
from duelbench.store.mlflow.descriptions import as_text
from duelbench.store.mlflow.links import Links

#: Their lines have to fit into one tag, of which older servers take 5,000 characters.
MOST_SWEEPS = 8
_VIEW, _DESCRIPTION = "mlflow.sharedViewState.", "mlflow.note.content"
#: MLflow shows the description's first line above every table, whichever sweep that is of.
HEADING = "Unfold this box for the table, chart and report of each recent sweep."
#: Any other line of the description is the user's, and stays.
_OUR_LINE = re.compile(
    r"^Sweep ([\w-]+) \(.*\): \[Runs\]\(#/\S+\)(?:, \[[\w-]+\]\(#/\S+\))*$\n*", re.M
)


def add_sweep(
    client: MlflowClient,
    uri: str,
    experiment_id: str,
    results: Sequence[Result],
    summary_run_id: str | None,
) -> list[views.View]:
    """Returns its views. A store that refuses them has lost no result, so that is only a note."""
    try:
        with talking_to(uri):
            return _add(client, experiment_id, results, summary_run_id)
    except StoreError as error:
        print(f"The sweep's columns and chart were not saved. {error}", file=sys.stderr)
        return []


def _add(
    client: MlflowClient, experiment_id: str, results: Sequence[Result], summary_run_id: str | None
) -> list[views.View]:
    sweep_id, began = results[0].sweep, results[0].measured_at
    numbered = f"{runs.of_sweep(sweep_id)} and metrics.position > 0"
    is_numbered = bool(client.search_runs([experiment_id], numbered, max_results=1))
    own = views.views_of(sweep_id, results, is_numbered)
    for view in own:
        _tag_runs(client, experiment_id, view)
    tags = client.get_experiment(experiment_id).tags
    description = tags.get(_DESCRIPTION, "")
    others = {line[1]: line[0].strip() for line in _OUR_LINE.finditer(description)}
    others.pop(sweep_id, None)
    lines = {sweep_id: _line(results, own, Links(experiment_id), summary_run_id)}
    lines |= list(others.items())[: MOST_SWEEPS - 1]
    users_text = _OUR_LINE.sub("", description).replace(HEADING, "").strip("\n")
    paragraphs = [users_text, HEADING if others else "", *lines.values()]
    at_ms = round(began.timestamp() * 1000) if began else 0
    wanted = {_VIEW + view.key: views.tag_of(view, sweep_id, at_ms) for view in own}
    wanted[_DESCRIPTION] = "\n\n".join(filter(None, paragraphs))
    # With this, the experiment opens on its runs and not on a page about GenAI.
    kind = "mlflow.experimentKind"
    wanted[kind] = tags.get(kind) or "custom_model_development"
    listed = tuple(_VIEW + views.key_of(one) for one in lines)
    for name, value in tags.items():
        if re.fullmatch(rf"{_VIEW}duelbench-[\w-]+\.[\w-]+", name) and not name.startswith(listed):
            wanted[name] = views.unlisted(value)
    for name, value in wanted.items():
        if tags.get(name) != value:
            client.set_experiment_tag(experiment_id, name, value)
    return own


def _tag_runs(client: MlflowClient, experiment_id: str, view: views.View) -> None:
    """Give the view's runs the tag that it groups or sorts them by."""
    if not (view.lines or view.reruns):
        return
    found = runs.search(client, [experiment_id], view.state["searchFilter"])
    tags_by_run = {run.info.run_id: run.data.tags for run in found}
    name, values = chart_lines.TAG, view.lines
    if view.reruns:
        name, values = rerun_order.TAG, rerun_order.missing_values(view.reruns, tags_by_run)
    for run_id, tags in tags_by_run.items():
        if run_id in values and tags.get(name) != values[run_id]:
            client.set_tag(run_id, name, values[run_id])


def saved_links(experiment_id: str, tags: Mapping[str, str], sweep_id: str) -> dict[str, str]:
    """Return, by their names, links to the sweep's views that are among the experiment's tags."""
    return {
        name: Links(experiment_id).to_view(sweep_id, name)
        for name in (views.RUNS, views.CHART, views.RERUNS)
        if _VIEW + views.key_of(sweep_id, name) in tags
    }


def _line(
    results: Sequence[Result], own: Sequence[views.View], links: Links, summary_run_id: str | None
) -> str:
    first, *others = dict.fromkeys(result.model for result in results)
    models = as_text(first[-50:]) + (f" and {len(others)} more" if others else "")
    places = [f"[{view.name}]({links.to_view(results[0].sweep, view.name)})" for view in own]
    places += [f"[Report]({links.to_report(summary_run_id)})"] if summary_run_id else []
    return f"Sweep {results[0].sweep} ({models}): {', '.join(places)}"

"""Keep the latest sweeps' views in the experiment's tags, and links to them in its description."""

import re
import sys
from collections.abc import Sequence

from duelbench.errors import StoreError
from duelbench.results import Result
from duelbench.store import views
from duelbench.store.connection import MlflowClient, talking_to
from duelbench.store.descriptions import as_text
from duelbench.store.links import Links
from duelbench.store.runs import of_sweep

#: Their lines have to fit into one tag, of which older servers take 5,000 characters.
MOST_SWEEPS = 8
_VIEW, _DESCRIPTION = "mlflow.sharedViewState.", "mlflow.note.content"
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
    numbered = f"{of_sweep(sweep_id)} and metrics.position > 0"
    is_numbered = bool(client.search_runs([experiment_id], numbered, max_results=1))
    own = views.views_of(sweep_id, results, is_numbered)
    tags = client.get_experiment(experiment_id).tags
    description = tags.get(_DESCRIPTION, "")
    others = {line[1]: line[0].strip() for line in _OUR_LINE.finditer(description)}
    others.pop(sweep_id, None)
    lines = dict(sorted(others.items(), reverse=True)[: MOST_SWEEPS - 1])
    lines[sweep_id] = _line(results, own, Links(experiment_id), summary_run_id)
    paragraphs = [_OUR_LINE.sub("", description).rstrip()]
    paragraphs += [line for _, line in sorted(lines.items(), reverse=True)]
    at_ms = round(began.timestamp() * 1000) if began else 0
    wanted = {_VIEW + view.key: views.tag_of(view, sweep_id, at_ms) for view in own}
    wanted[_DESCRIPTION] = "\n\n".join(filter(None, paragraphs))
    # With this, the experiment opens on its runs and not on a page about GenAI.
    kind = "mlflow.experimentKind"
    wanted[kind] = tags.get(kind) or "custom_model_development"
    kept = tuple(_VIEW + views.key_of(one) for one in lines)
    for name in tags:
        if re.fullmatch(rf"{_VIEW}duelbench-[\w-]+\.[\w-]+", name) and not name.startswith(kept):
            client.delete_experiment_tag(experiment_id, name)
    for name, value in wanted.items():
        if tags.get(name) != value:
            client.set_experiment_tag(experiment_id, name, value)
    return own


def _line(
    results: Sequence[Result], own: Sequence[views.View], links: Links, summary_run_id: str | None
) -> str:
    first, *others = dict.fromkeys(result.model for result in results)
    models = as_text(first[-50:]) + (f" and {len(others)} more" if others else "")
    places = [f"[{view.name}]({links.to_view(view)})" for view in own]
    places += [f"[Report]({links.to_report(summary_run_id)})"] if summary_run_id else []
    return f"Sweep {results[0].sweep} ({models}): {', '.join(places)}"

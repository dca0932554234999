"""What a tune's decision adds to the runs of its races, which were uploaded before it was made."""

from collections.abc import Iterable, Mapping

from duelbench.core.decision import Decision
from duelbench.core.results import Result
from duelbench.store.mlflow import runs
from duelbench.store.mlflow.connection import MlflowClient, MlflowException, talking_to
from duelbench.store.mlflow.links import Links


def tag_outcomes(
    client: MlflowClient,
    uri: str,
    run_ids: Mapping[str, str],
    results: Iterable[Result],
    decision: Decision,
) -> None:
    """Tag each cell's run with what became of it. ``run_ids`` are by the cell's id."""
    from mlflow.entities import RunTag

    with talking_to(uri):
        for result in results:
            tags = [RunTag(name, value) for name, value in decision.tags_for(result).items()]
            client.log_batch(run_ids[result.cell_id], tags=tags)


def links_of(client: MlflowClient, experiment_id: str, decision: Decision | None) -> str:
    """Return a sentence in Markdown that leads to the decision and its model, if they are here.

    It opens a summary run's description, since no link works in the frame that shows a report.
    """
    if not (decision and decision.races):
        return ""
    where = runs.summary_of(decision.races[-1].sweep)
    links = [
        f"[the decision]({Links(experiment_id).to_report(run.info.run_id)})"
        for run in client.search_runs([experiment_id], where, max_results=1)
    ]
    if page := _page_of_model(client, decision.model_uri):
        links.append(f"[the logged model]({page})")
    if not links:
        return ""
    return f"This is a race of a tune. Open {' or '.join(links)}. "


def _page_of_model(client: MlflowClient, model_uri: str | None) -> str | None:
    """Return the link to the logged model, or None if this store does not have it.

    A sweep's folder that was imported into another store has left its model behind.
    """
    if not model_uri:
        return None
    try:
        model = client.get_logged_model(model_uri.removeprefix("models:/"))
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return Links(model.experiment_id).to_model(model.model_id)

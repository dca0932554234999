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
    """Tell each cell's run what became of it. ``run_ids`` are by the cell's id."""
    from mlflow.entities import RunTag

    with talking_to(uri):
        for result in results:
            tags = [RunTag(name, value) for name, value in decision.tags_for(result).items()]
            client.log_batch(run_ids[result.cell_id], tags=tags)


def model_page(experiment_id: str, model_id: str) -> str:
    """Return the address of a logged model in MLflow's UI, from the ``#`` on."""
    return f"#/experiments/{experiment_id}/models/{model_id}?workflowType=machine_learning"


def links_of(client: MlflowClient, experiment_id: str, decision: Decision | None) -> str:
    """Return a sentence in Markdown that leads to the decision and its model, if they are here.

    It opens a summary run's description, since no link works in the frame that shows a report.
    """
    if not (decision and decision.races):
        return ""
    where = f"{runs.of_sweep(decision.races[-1].sweep)} and tags.kind = 'summary'"
    links = [
        f"[the decision]({Links(experiment_id).to_report(run.info.run_id)})"
        for run in client.search_runs([experiment_id], where, max_results=1)
    ]
    if decision.model_uri and (page := _page_of_model(client, decision.model_uri)):
        links.append(f"[the logged model]({page})")
    return f"This is a race of a tune. Open {' or '.join(links)}. " if links else ""


def _page_of_model(client: MlflowClient, model_uri: str) -> str | None:
    """A sweep's folder that was imported into another store has left its model behind."""
    try:
        model = client.get_logged_model(model_uri.removeprefix("models:/"))
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return model_page(model.experiment_id, model.model_id)

"""Open an MLflow store: quickly told if it is down, and safely created if it is new."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.secrecy import without_password
from duelbench.store.address import experiment_name, sqlite_path

# Telemetry starts threads in the driver, and by default a dead server costs four minutes.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

__all__ = ["MlflowClient", "MlflowException", "connect", "experiment_for", "talking_to"]

_FIRST_ANSWER_S = "4"


@contextlib.contextmanager
def talking_to(uri: str) -> Iterator[None]:
    """A store fails through requests, SQLAlchemy, boto3 and more; the user needs one line."""
    logging.disable(logging.WARNING)  # MLflow narrates its migrations, urllib3 its retries
    try:
        yield
    except DuelbenchError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        if "Max retries exceeded" in cause or "timed out" in cause:
            cause = "it does not answer"
        raise StoreError(
            without_password(f"MLflow at {uri} failed: {cause[:400]}. ")
            + "Start or mend it, or set another mlflow.tracking_uri."
        ) from error
    finally:
        logging.disable(logging.NOTSET)


def connect(uri: str, *, create: bool) -> MlflowClient:
    path = sqlite_path(uri)
    if path and not path.exists() and not create:
        raise BadInput(
            f"there is no MLflow store at {path}. Go to the folder where the sweep ran, "
            "or set mlflow.tracking_uri."
        )
    with talking_to(uri):
        if path and not path.exists():
            _create_sqlite(uri, path)
        client = MlflowClient(uri)
        patience = os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"]
        os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = _FIRST_ANSWER_S
        try:
            client.search_experiments(max_results=1)
        finally:
            os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = patience
    return client


def _create_sqlite(uri: str, path: Path) -> None:
    """Built under another name, since MLflow cannot open a store whose creation was cut off."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            for stale in path.parent.iterdir():
                if re.fullmatch(rf"{re.escape(path.name)}\.partial\d+(-journal)?", stale.name):
                    stale.unlink()
            suffix = f".partial{os.getpid()}"
            MlflowClient(uri.partition("?")[0] + suffix).search_experiments(max_results=1)
            path.with_name(path.name + suffix).rename(path)


def experiment_for(client: MlflowClient, uri: str, asked: str | None) -> tuple[str, str]:
    """Its id and name; created if need be."""
    with talking_to(uri):
        if (name := experiment_name(asked)) is None:
            inherited = os.environ["MLFLOW_EXPERIMENT_ID"]
            return inherited, client.get_experiment(inherited).name
        if (experiment := client.get_experiment_by_name(name)) is None:
            path = sqlite_path(uri)
            beside = (path.parent / "mlruns").as_uri() if path else None
            try:
                return client.create_experiment(name, artifact_location=beside), name
            except MlflowException:
                if (experiment := client.get_experiment_by_name(name)) is None:
                    raise  # it was not another sweep that got there first
    if experiment.lifecycle_stage != "active":
        raise BadInput(
            f"the experiment {name} is deleted. Restore it in MLflow, or set mlflow.experiment."
        )
    return experiment.experiment_id, name

"""Open an MLflow store: quickly told if it is down, and safely created if it is new."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy
from filelock import FileLock

from duelbench.core.secrecy import without_password, without_passwords
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.store.address import experiment_name, sqlite_path
from duelbench.store.mlflow.quiet import RETRIES, keeping_other_loggers, quietly
from duelbench.store.moving import ARTIFACTS, repoint_artifacts

# Telemetry starts threads in the driver.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

with keeping_other_loggers():
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from mlflow.store.db.db_types import DATABASE_ENGINES
    from mlflow.tracking._tracking_service import utils as tracking_utils

__all__ = ["MlflowClient", "MlflowException", "connect", "experiment_for", "talking_to"]

_SILENCE_S, _CONNECT_S = 5, 10
_BUSY = re.compile(r"(?:error code|too many) (408|429|50[0234]) ")
_MEND = "Start or mend it, or set another mlflow.tracking_uri."
_one_greeting_at_a_time = threading.Lock()


@contextlib.contextmanager
def talking_to(uri: str) -> Iterator[None]:
    """A store fails through requests, SQLAlchemy, boto3 and more; the user needs one line."""
    shown = without_password(uri)
    waiting = threading.Timer(_SILENCE_S, lambda: print(f"Waiting for {shown}", file=sys.stderr))
    if not sqlite_path(uri):
        waiting.start()
    try:
        with quietly():
            yield
    except DuelbenchError:
        raise
    except Exception as error:
        # The libraries' errors may spell the address out.
        cause = error if shown == uri else None
        raise StoreError(f"MLflow at {shown} failed: {_in_short(error)}") from cause
    finally:
        waiting.cancel()


def _in_short(error: Exception) -> str:
    text = without_passwords(str(error).strip() or type(error).__name__)
    if busy := _BUSY.search(text):
        return f"it keeps answering {busy[1]}. Try again later, or raise {RETRIES}."
    if "timed out" in text:
        return f"it does not answer. If it is only slow, raise MLFLOW_HTTP_REQUEST_TIMEOUT. {_MEND}"
    if "Max retries exceeded" in text or "Connection refused" in text or "timeout expired" in text:
        return f"it does not answer. {_MEND}"
    if "readonly database" in text:
        return "it is read-only. Make it and its folder writable, or set another store."
    if isinstance(error, ModuleNotFoundError):
        return f"its driver is missing. Install {error.name}, or name another in the address."
    return f"{text.splitlines()[0][:400]}. {_MEND}"


def connect(uri: str, *, create: bool) -> MlflowClient:
    path = sqlite_path(uri)
    if path and not os.path.exists(path) and not create:
        raise BadInput(
            f"there is no MLflow store at {path}. Go to the folder where the sweep ran, "
            "or set mlflow.tracking_uri."
        )
    with talking_to(uri):
        if path and not path.exists():
            _create_sqlite(uri, path)
        if path or uri.partition(":")[0].partition("+")[0] in DATABASE_ENGINES:
            _knock(uri)
        client = MlflowClient(uri)
        _greet(client)
        if path:
            repoint_artifacts(path)
            # MLflow remembers where a run's artifacts are, and a copied store has the same runs.
            getattr(tracking_utils, "_artifact_repos_cache", {}).clear()
    return client


def _knock(uri: str) -> None:
    """MLflow would try a database for 100 s, in silence, whatever is wrong with it."""
    url = sqlalchemy.make_url(uri)
    knows_timeout = url.get_driver_name() in ("psycopg", "psycopg2", "pymysql", "mysqldb")
    waits = knows_timeout and "connect_timeout" not in url.query
    limit = {"connect_timeout": _CONNECT_S} if waits else {}
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, connect_args=limit)
    with engine.connect() as connection:
        sqlalchemy.inspect(connection).get_table_names()


def _greet(client: MlflowClient) -> None:
    """A server that is down is told at once. One that says it is busy gets the usual retries."""
    try:
        with _without_retries():
            client.search_experiments(max_results=1)
    except MlflowException as error:
        if not _BUSY.search(str(error)):
            raise
        client.search_experiments(max_results=1)


@contextlib.contextmanager
def _without_retries() -> Iterator[None]:
    """Not by ``mock.patch.dict``, which empties the environment under other threads' feet."""
    with _one_greeting_at_a_time:
        usual, os.environ[RETRIES] = os.environ[RETRIES], "0"
        try:
            yield
        finally:
            os.environ[RETRIES] = usual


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
            beside = (path.parent / ARTIFACTS).as_uri() if path else None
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

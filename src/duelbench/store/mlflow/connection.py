"""Open an MLflow store. Say quickly if it is down, and create it safely if it is new."""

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
from duelbench.store.mlflow.moved_store import ARTIFACTS, repoint_artifacts
from duelbench.store.mlflow.quiet import RETRIES, keeping_other_loggers, quietly

# MLflow's telemetry would start threads in the driver.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

with keeping_other_loggers():
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from mlflow.store.db.db_types import DATABASE_ENGINES
    from mlflow.tracking._tracking_service import utils as tracking_utils

__all__ = ["MlflowClient", "MlflowException", "connect", "experiment_for", "talking_to"]

#: After so long without an answer, the user is told what the command is waiting for.
_SILENCE_S = 5
_CONNECT_TIMEOUT_S = 10
_DRIVERS_WITH_TIMEOUT = ("psycopg", "psycopg2", "pymysql", "mysqldb")
# How MLflow and the libraries below it word their errors.
_BUSY = re.compile(r"(?:error code|too many) (?P<status>408|429|50[0234]) ")
_UNREACHABLE = ("Max retries exceeded", "Connection refused", "timeout expired")

_CURE = "Start or mend it, or set another mlflow.tracking_uri."
_retries_lock = threading.Lock()


@contextlib.contextmanager
def talking_to(uri: str) -> Iterator[None]:
    """Keep MLflow quiet, say when the store is slow, and turn any failure into a ``StoreError``.

    A store fails through requests, SQLAlchemy, boto3 and more, and the user needs one line.
    """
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
        # A library's error may spell the address out, so it is dropped where that has a password.
        cause = error if shown == uri else None
        raise StoreError(f"MLflow at {shown} failed: {_explanation_of(error)}") from cause
    finally:
        waiting.cancel()


def _explanation_of(error: Exception) -> str:
    """Return what a library's error means for the store, and what to do about it."""
    text = without_passwords(str(error).strip() or type(error).__name__)
    if busy := _BUSY.search(text):
        return f"it keeps answering {busy['status']}. Try again later, or raise {RETRIES}."
    if "timed out" in text:
        return f"it does not answer. If it is only slow, raise MLFLOW_HTTP_REQUEST_TIMEOUT. {_CURE}"
    if any(words in text for words in _UNREACHABLE):
        return f"it does not answer. {_CURE}"
    if "readonly database" in text:
        return "it is read-only. Make it and its folder writable, or set another store."
    if isinstance(error, ModuleNotFoundError):
        return f"its driver is missing. Install {error.name}, or name another in the address."
    return f"{text.splitlines()[0][:400]}. {_CURE}"


def connect(uri: str, *, create: bool) -> MlflowClient:
    """Return a client of a store that has answered. ``create`` allows a new SQLite file."""
    path = sqlite_path(uri)
    if path and not os.path.exists(path) and not create:
        raise BadInput(
            f"there is no MLflow store at {path}. Go to the folder where the sweep ran, "
            "or set mlflow.tracking_uri."
        )
    with talking_to(uri):
        if path and not path.exists():
            _create_sqlite(uri, path)
        if _is_database(uri):
            _check_database(uri)
        client = MlflowClient(uri)
        _check_answers(client)
        if path:
            repoint_artifacts(path)
            # MLflow remembers where a run's artifacts are, and a copied store has the same runs.
            getattr(tracking_utils, "_artifact_repos_cache", {}).clear()
    return client


def _is_database(uri: str) -> bool:
    scheme = uri.partition(":")[0]  # such as postgresql+psycopg2
    return scheme.partition("+")[0] in DATABASE_ENGINES


def _check_database(uri: str) -> None:
    """Read from the database once, so that a fault shows at once.

    MLflow would try for 100 s, in silence, whatever is wrong with it.
    """
    url = sqlalchemy.make_url(uri)
    arguments = {}
    if url.get_driver_name() in _DRIVERS_WITH_TIMEOUT and "connect_timeout" not in url.query:
        arguments["connect_timeout"] = _CONNECT_TIMEOUT_S
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, connect_args=arguments)
    with engine.connect() as connection:
        sqlalchemy.inspect(connection).get_table_names()


def _check_answers(client: MlflowClient) -> None:
    """Send a first request. Fail at once if the server is down, but retry if it says it is busy."""
    try:
        with _without_retries():
            client.search_experiments(max_results=1)
    except MlflowException as error:
        if not _BUSY.search(str(error)):
            raise
        client.search_experiments(max_results=1)


@contextlib.contextmanager
def _without_retries() -> Iterator[None]:
    """Switch MLflow's retries off, for one thread at a time.

    ``mock.patch.dict`` would not do, since it empties the environment while other threads read it.
    """
    with _retries_lock:
        usual_retries = os.environ[RETRIES]
        os.environ[RETRIES] = "0"
        try:
            yield
        finally:
            os.environ[RETRIES] = usual_retries


def _create_sqlite(uri: str, path: Path) -> None:
    """Create the store under another name, and rename it once it is whole.

    MLflow cannot open a store whose creation was cut off.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if path.exists():  # another process got there first
            return
        _delete_unfinished_stores(path)
        suffix = f".partial{os.getpid()}"
        MlflowClient(uri.partition("?")[0] + suffix).search_experiments(max_results=1)
        path.with_name(path.name + suffix).rename(path)


def _delete_unfinished_stores(path: Path) -> None:
    for sibling in path.parent.iterdir():
        if re.fullmatch(rf"{re.escape(path.name)}\.partial\d+(-journal)?", sibling.name):
            sibling.unlink()


def experiment_for(client: MlflowClient, uri: str, given_name: str | None) -> tuple[str, str]:
    """Return the id and the name of the experiment that runs go to. Create it if need be."""
    name = experiment_name(given_name)
    with talking_to(uri):
        if name is None:
            inherited_id = os.environ["MLFLOW_EXPERIMENT_ID"]
            return inherited_id, client.get_experiment(inherited_id).name
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            try:
                return _create_experiment(client, uri, name), name
            except MlflowException:
                experiment = client.get_experiment_by_name(name)  # another sweep may have won
                if experiment is None:
                    raise
    if experiment.lifecycle_stage != "active":
        raise BadInput(
            f"the experiment {name} is deleted. Restore it in MLflow, or set mlflow.experiment."
        )
    return experiment.experiment_id, name


def _create_experiment(client: MlflowClient, uri: str, name: str) -> str:
    """Return the new experiment's id. An SQLite store gets its artifacts beside it."""
    path = sqlite_path(uri)
    location = (path.parent / ARTIFACTS).as_uri() if path else None
    return str(client.create_experiment(name, artifact_location=location))

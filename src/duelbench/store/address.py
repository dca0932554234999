"""Which MLflow store is meant. Imports no MLflow, which takes seconds."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from duelbench.errors import BadInput

_SQLITE = "sqlite:///"


def default_uri() -> str:
    return _uri_of(Path("mlflow.db"))


def resolve_uri(asked: str | None) -> str:
    uri = asked or os.environ.get("MLFLOW_TRACKING_URI") or default_uri()
    if uri.startswith(_SQLITE):
        return _uri_of(Path(unquote(uri.removeprefix(_SQLITE)))) if "?" not in uri else uri
    if uri.endswith((".db", ".sqlite")) and "://" not in uri:
        return _uri_of(Path(uri))
    if uri.startswith("file:") or ("://" not in uri and not uri.startswith("databricks")):
        raise BadInput(
            f"mlflow.tracking_uri={uri} is no database or server. "
            "Use sqlite:///mlflow.db, or an address such as http://localhost:5000."
        )
    return uri


def experiment_name(asked: str | None) -> str | None:
    """None where ``mlflow run`` has passed its caller's experiment, by id."""
    if not asked and os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return None
    return asked or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "duelbench"


def _uri_of(path: Path) -> str:
    text = os.path.abspath(path.expanduser())
    return _SQLITE + re.sub(r"[%?]", lambda match: quote(match[0]), text)


def sqlite_path(uri: str) -> Path | None:
    if not uri.startswith(_SQLITE):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0]))

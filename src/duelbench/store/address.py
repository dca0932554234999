"""Which MLflow store is meant. Imports no MLflow, which takes seconds."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from duelbench.core.secrecy import HIDDEN, credentials_in, without_password
from duelbench.errors import BadInput, StoreError

_SQLITE = "sqlite:///"


def default_uri() -> str:
    return uri_of(Path("mlflow.db"))


def resolve_uri(asked: str | None) -> str:
    uri = asked or os.environ.get("MLFLOW_TRACKING_URI") or default_uri()
    if f":{HIDDEN}@" in uri or f"={HIDDEN}" in uri:  # as it was stored or printed
        whole = _encoded(os.environ.get("MLFLOW_TRACKING_URI", ""))
        if whole == uri or without_password(whole) != _encoded(uri, HIDDEN):
            raise BadInput(
                f"the password of {uri} was not stored. Give the whole address in "
                "MLFLOW_TRACKING_URI, or as mlflow.tracking_uri=..."
            )
        return whole
    if uri.startswith(_SQLITE):
        return uri_of(Path(unquote(uri.removeprefix(_SQLITE)))) if "?" not in uri else uri
    if uri.endswith((".db", ".sqlite")) and "://" not in uri:
        return uri_of(Path(uri))
    if uri.startswith("file:") or ("://" not in uri and not uri.startswith("databricks")):
        named = "" if "@" in uri or "?" in uri else f"={uri}"  # nothing tells where a password is
        raise BadInput(
            f"mlflow.tracking_uri{named} is no database or server. "
            "Use sqlite:///mlflow.db, or an address such as http://localhost:5000."
        )
    return _encoded(uri)


def _encoded(uri: str, instead: str | None = None) -> str:
    """With signs in the user and password escaped, so that no library takes them for the host."""
    scheme, _, address = uri.partition("://")
    address, query = re.fullmatch(r"(.*?)(\?\w+=.*)?", address, re.DOTALL).groups("")  # type: ignore[union-attr]
    if not (found := credentials_in(address)):
        return uri
    user, password = (quote(part, safe="") for part in found[:2])
    return f"{scheme}://{user}:{instead or password}@{found[2]}{query}"


def experiment_name(asked: str | None) -> str | None:
    """None where ``mlflow run`` has passed its caller's experiment, by id."""
    if not asked and os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return None
    return asked or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "duelbench"


def uri_of(path: Path) -> str:
    return _sqlite_uri(os.path.abspath(path.expanduser()))


def _sqlite_uri(path: str) -> str:
    return _SQLITE + re.sub(r"[%?]", lambda match: quote(match[0]), path)


def portable_path(path: str) -> str:
    """Return it relative to the current folder if it lies there, so that it holds in a copy."""
    if not Path(path).is_relative_to(Path.cwd()):
        return path
    inner = str(Path(path).relative_to(Path.cwd()))
    return f"./{inner}" if inner.startswith(("~", "-")) else inner


def portable_uri(uri: str) -> str:
    """Return the store's address for a command that is kept, and may be run in a copy."""
    if path := sqlite_path(uri):
        return _sqlite_uri(portable_path(str(path))) + "".join(uri.partition("?")[1:])
    return uri if "://" in uri else portable_path(uri)


def sqlite_path(uri: str) -> Path | None:
    if not uri.startswith(_SQLITE):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0]))


def check_writable(uri: str) -> None:
    """Before anything is measured. SQLite also writes a journal beside the file."""
    if (path := sqlite_path(uri)) and os.path.exists(path):
        for place in (place for place in (path, path.parent) if not os.access(place, os.W_OK)):
            raise StoreError(
                f"the MLflow store cannot take runs: {place} is read-only. Make it writable, "
                "or set another mlflow.tracking_uri."
            )

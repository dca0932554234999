"""Which MLflow store is meant. This imports no MLflow, since that takes seconds."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from duelbench.core.secrecy import HIDDEN, credentials_in, without_password
from duelbench.errors import BadInput, StoreError

_SQLITE = "sqlite:///"
_URI_VARIABLE = "MLFLOW_TRACKING_URI"
#: A password may hold a question mark, so a query begins only with a name and an equals sign.
_QUERY_START = re.compile(r"\?\w+=")


def default_uri() -> str:
    """Return the address of ``mlflow.db`` in the current folder."""
    return uri_of(Path("mlflow.db"))


def resolve_uri(given: str | None) -> str:
    """Return the full address of the store: the given one, MLflow's variable or the default."""
    uri = given or os.environ.get(_URI_VARIABLE) or default_uri()
    if f":{HIDDEN}@" in uri or f"={HIDDEN}" in uri:
        return _with_password(uri)
    if uri.startswith(_SQLITE):
        return uri if "?" in uri else uri_of(Path(unquote(uri.removeprefix(_SQLITE))))
    has_scheme = "://" in uri
    if not has_scheme and uri.endswith((".db", ".sqlite")):
        return uri_of(Path(uri))
    if uri.startswith("file:") or not (has_scheme or uri.startswith("databricks")):
        # Nothing tells where such an address has a password, so it is not shown if it may have one.
        value = "" if "@" in uri or "?" in uri else f"={uri}"
        raise BadInput(
            f"mlflow.tracking_uri{value} is no database or server. "
            "Use sqlite:///mlflow.db, or an address such as http://localhost:5000."
        )
    return _escaped(uri)


def _with_password(hidden_uri: str) -> str:
    """Return the environment's address, if this is that address as it was stored or printed."""
    whole_uri = _escaped(os.environ.get(_URI_VARIABLE, ""))
    is_hidden_too = whole_uri == hidden_uri
    if is_hidden_too or without_password(whole_uri) != _escaped(
        hidden_uri, in_place_of_password=HIDDEN
    ):
        raise BadInput(
            f"the password of {hidden_uri} was not stored. Give the whole address in "
            f"{_URI_VARIABLE}, or as mlflow.tracking_uri=..."
        )
    return whole_uri


def _escaped(uri: str, in_place_of_password: str | None = None) -> str:
    """Escape the signs in the user and password, so that no library takes them for the host."""
    scheme, _, rest = uri.partition("://")
    query_start = _QUERY_START.search(rest)
    end = query_start.start() if query_start else len(rest)
    credentials = credentials_in(rest[:end])
    if not credentials:
        return uri
    user, password, location = credentials
    password = in_place_of_password or quote(password, safe="")
    return f"{scheme}://{quote(user, safe='')}:{password}@{location}{rest[end:]}"


def experiment_name(given: str | None) -> str | None:
    """Return the experiment's name, or None where ``mlflow run`` has passed its caller's by id."""
    if not given and os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return None
    return given or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "duelbench"


def uri_of(path: Path) -> str:
    """Return the absolute address of the SQLite store in that file."""
    return _sqlite_uri(os.path.abspath(path.expanduser()))


def with_sqlite_path(uri: str, path: Path) -> str:
    """Return an SQLite store's address with another file, and the same query."""
    return uri_of(path) + _query_of(uri)


def sqlite_path(uri: str) -> Path | None:
    """Return the store's file, or None if the store is not SQLite."""
    if not uri.startswith(_SQLITE):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0]))


def _sqlite_uri(path: str) -> str:
    return _SQLITE + re.sub(r"[%?]", lambda sign: quote(sign[0]), path)


def _query_of(sqlite_uri: str) -> str:
    """Return the address from its question mark on, or nothing."""
    _, mark, query = sqlite_uri.partition("?")
    return mark + query


def portable_path(path: str) -> str:
    """Return the path relative to the current folder if it lies there, so it holds in a copy."""
    if not Path(path).is_relative_to(Path.cwd()):
        return path
    relative = str(Path(path).relative_to(Path.cwd()))
    looks_like_home_or_flag = relative.startswith(("~", "-"))
    return f"./{relative}" if looks_like_home_or_flag else relative


def portable_uri(uri: str) -> str:
    """Return the store's address for a command that is kept, and may be run in a copy."""
    if path := sqlite_path(uri):
        return _sqlite_uri(portable_path(str(path))) + _query_of(uri)
    return uri if "://" in uri else portable_path(uri)


def check_writable(uri: str) -> None:
    """Refuse an SQLite store that could not take runs. Call this before anything is measured."""
    path = sqlite_path(uri)
    if not path or not os.path.exists(path):
        return
    for needed in (path, path.parent):  # SQLite also writes a journal beside the file
        if not os.access(needed, os.W_OK):
            raise StoreError(
                f"the MLflow store cannot take runs: {needed} is read-only. Make it writable, "
                "or set another mlflow.tracking_uri."
            )

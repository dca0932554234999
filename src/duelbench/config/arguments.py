"""The free arguments of subcommands: names first, then overrides."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from typing import TypeVar

from duelbench.core.keys import Tracking
from duelbench.core.secrecy import shown
from duelbench.errors import BadInput

T = TypeVar("T")

#: ``KEY=`` with Hydra's prefixes, or ``~KEY``. Outside ``hydra.`` and ``mlflow.`` a key has at most
#: one slash, so that a longer path with a ``=`` in it is no override.
_OVERRIDE = re.compile(r"[+~]*((hydra|mlflow)\.[\w./-]+|[\w.]+(/\w+)?)=|~[\w.]+$")


def split_overrides(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the names and the overrides among the arguments. An existing folder is a name."""
    names: list[str] = []
    overrides: list[str] = []
    for word in arguments:
        if _OVERRIDE.match(word) and not os.path.isdir(word):
            overrides.append(word)
        else:
            names.append(word)
    return names, overrides


def store_named(overrides: Sequence[str], command: str) -> Tracking:
    """Return the store and the experiment that the overrides name, and refuse any other key."""
    values = {}
    for override in overrides:
        key, _, value = override.partition("=")
        if key.lower() not in ("mlflow.tracking_uri", "mlflow.experiment"):
            raise BadInput(
                f"{shown(override)}: {command} takes only mlflow.tracking_uri= and "
                "mlflow.experiment=. To measure stored cells with other values, use rerun."
            )
        values[key.lower()] = _unquoted(value)
    return Tracking(values.get("mlflow.tracking_uri"), values.get("mlflow.experiment"))


def _unquoted(value: str) -> str:
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if is_quoted else value


def one_sweep(arguments: Sequence[str], command: str) -> tuple[str | None, Tracking]:
    """Return the sweep that the arguments name, or None if they name none, and their store."""
    names, overrides = split_overrides(arguments)
    if len(names) > 1:
        raise BadInput(f"{command} takes one sweep, not {' and '.join(names)}.")
    name = names[0] if names else None
    return name, store_named(overrides, command)


def run_id_in(word: str) -> str:
    """Return the word as an MLflow run's id, in lower case. Refuse it if it is none."""
    run_id = word.lower()
    if not re.fullmatch(r"[0-9a-f]{32}", run_id):
        raise BadInput(f"{word} is no run id. Copy its 32 characters from the run's page.")
    return run_id


def parsed(flag: str, text: str | None, parser: Callable[[str], T]) -> T | None:
    """Return the flag's value, or None if it was not given. Refuse one that the parser rejects."""
    if text is None:
        return None
    try:
        return parser(text)
    except ValueError as error:
        raise BadInput(f"{flag} {text} is not valid. {error}") from None


def with_overrides(arguments: Sequence[str], text: str) -> list[str]:
    """Return the arguments with ``--overrides TEXT`` spelled out, for ``mlflow run``.

    That passes every parameter of the MLproject file, so an empty one means "not given".
    """
    try:
        spelled_out = shlex.split(text)
    except ValueError as error:
        raise BadInput(f"--overrides {text} cannot be split: {error}. Mend its quotes.") from None
    kept = []
    words = iter(arguments)
    for word in words:
        if word == "--overrides":
            next(words)  # its text
        elif not word.startswith("--overrides=") and not word.endswith("="):
            kept.append(word)
    return kept + spelled_out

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

_OVERRIDE = re.compile(r"[+~]*((hydra|mlflow)\.[\w./-]+|[\w.]+(/\w+)?)=|~[\w.]+$")


def split_overrides(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    overrides = [word for word in arguments if _OVERRIDE.match(word) and not os.path.isdir(word)]
    return [word for word in arguments if word not in overrides], overrides


def store_named(overrides: Sequence[str], command: str) -> Tracking:
    """For subcommands that take no override but where the store is."""
    values = {}
    for override in overrides:
        key, _, value = override.partition("=")
        if key.lower() not in ("mlflow.tracking_uri", "mlflow.experiment"):
            raise BadInput(
                f"{shown(override)}: {command} takes only mlflow.tracking_uri= and "
                "mlflow.experiment=. To measure stored cells with other values, use rerun."
            )
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        values[key.lower()] = value[1:-1] if is_quoted else value
    return Tracking(values.get("mlflow.tracking_uri"), values.get("mlflow.experiment"))


def one_sweep(arguments: Sequence[str], command: str) -> tuple[str | None, Tracking]:
    names, overrides = split_overrides(arguments)
    if len(names) > 1:
        raise BadInput(f"{command} takes one sweep, not {' and '.join(names)}.")
    return names[0] if names else None, store_named(overrides, command)


def run_id_in(word: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", run_id := word.lower()):
        raise BadInput(f"{word} is no run id. Copy its 32 characters from the run's page.")
    return run_id


def parsed(flag: str, text: str | None, parser: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parser(text)
    except ValueError as error:
        raise BadInput(f"{flag} {text} is not valid. {error}") from None


def with_overrides(arguments: Sequence[str], text: str) -> list[str]:
    """The command with ``--overrides TEXT`` spelled out, for ``mlflow run``.

    That passes every parameter of the MLproject file, so an empty one means "not given".
    """
    try:
        more = shlex.split(text)
    except ValueError as error:
        raise BadInput(f"--overrides {text} cannot be split: {error}. Mend its quotes.") from None
    kept, words = [], iter(arguments)
    for word in words:
        if word == "--overrides":
            next(words)
        elif not word.startswith("--overrides=") and not word.endswith("="):
            kept.append(word)
    return kept + more

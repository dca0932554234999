"""``env.*``: keep secrets out of the cells, and refuse what fights with ``threads``."""

import os
from collections.abc import Collection, Iterable, Sequence

from duelbench.core.abilities import THREAD_COUNTS
from duelbench.core.cells import Cell
from duelbench.core.declare import Flat
from duelbench.core.secrecy import HIDDEN, is_secret
from duelbench.errors import BadInput


def unsweepable_secret(key: str) -> BadInput:
    """Return the refusal of a secret that was given several values."""
    return BadInput(
        f"{key} is a secret, which is stored by name only and cannot be swept. "
        "Give one value; put quotes around one that contains a comma."
    )


def without_secrets(flats: Sequence[Flat]) -> tuple[list[Flat], dict[str, str]]:
    """Return the configs with ``***`` for each secret, and the values that were given for those."""
    cleaned: list[Flat] = []
    secrets: dict[str, str] = {}
    for flat in flats:
        hidden = {}
        for name, value in flat["env"].items():
            if value == HIDDEN or not is_secret(name, value):
                continue
            if name in secrets and secrets[name] != value:
                raise unsweepable_secret(f"env.{name}")
            secrets[name] = value
            hidden[name] = HIDDEN
        cleaned.append(flat | {"env": flat["env"] | hidden} if hidden else flat)
    return cleaned, secrets


def check_variables(cells: Iterable[Cell], secrets: Collection[str] = ()) -> None:
    """Refuse a secret that has no value, and a thread count that ``threads`` would overrule.

    ``secrets`` are the names of those whose values were given. Others come from the environment.
    """
    for cell in cells:
        setup = cell.setup
        for name, value in setup.env.items():
            if value == HIDDEN and name not in secrets and name not in os.environ:
                raise BadInput(
                    f"env.{name} is a secret that was stored by name only, and the environment "
                    f"has no {name}. Export it first."
                )
            if name in THREAD_COUNTS and value != str(setup.threads):
                raise BadInput(
                    f"env.{name}={value} clashes with threads={setup.threads or 'null'}, which "
                    f"sets every framework's thread count. Write threads={value} instead."
                )

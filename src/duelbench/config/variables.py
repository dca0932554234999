"""``env.*``: keep secrets out of the cells, and refuse what fights with ``threads``."""

import os
from collections.abc import Iterable, Sequence

from duelbench.core.abilities import THREAD_COUNTS
from duelbench.core.cells import Cell
from duelbench.core.declare import Flat
from duelbench.core.secrecy import HIDDEN, is_secret
from duelbench.errors import BadInput


def unsweepable_secret(key: str) -> BadInput:
    return BadInput(
        f"{key} is a secret, which is stored by name only and cannot be swept. "
        "Give one value; put quotes around one that contains a comma."
    )


def without_secrets(flats: Sequence[Flat]) -> tuple[list[Flat], dict[str, str]]:
    """The configs with ``***`` for each secret, and the values that were given for them."""
    cleaned: list[Flat] = []
    secrets: dict[str, str] = {}
    for flat in flats:
        own = {name: value for name, value in flat["env"].items() if is_secret(name, value)}
        for name, value in own.items():
            if value != HIDDEN and secrets.setdefault(name, value) != value:
                raise unsweepable_secret(f"env.{name}")
        cleaned.append(flat | {"env": flat["env"] | dict.fromkeys(own, HIDDEN)} if own else flat)
    return cleaned, secrets


def check_variables(cells: Iterable[Cell], secrets: Iterable[str] = ()) -> None:
    for setup in (cell.setup for cell in cells):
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

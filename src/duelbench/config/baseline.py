"""Put each race's baseline first."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from duelbench.config import paths
from duelbench.core.abilities import declaration_of
from duelbench.core.cells import Cell, races_of
from duelbench.core.declare import Key, as_text, params_of, params_under
from duelbench.core.keys import SETUP_KEYS, WORKLOAD_KEYS
from duelbench.core.parsers import ALIASES
from duelbench.errors import BadInput, nearest

#: A bare number or flag could mean many things, so only these values need no key.
_TELLING = (
    "framework",
    "accelerator",
    "mode",
    "device",
    "dtype",
    "python",
    "setup",
    "contender",
    "model",
)

Condition = tuple[str | None, str]


def ordered(cells: Sequence[Cell], baseline: Any) -> tuple[Cell, ...]:
    """The cells by race, each race's baseline first, numbered from 1."""
    refs = {cell.setup.git_ref for cell in cells}  # origin/main is no interpreter's path
    named = ((key or ("git_ref" if v in refs else None), v) for key, v in _conditions(baseline))
    wanted = [_checked(*condition, cells[0].across) for condition in named]
    result: list[Cell] = []
    for race in races_of(cells):
        first = next((cell for cell in race if _matches(cell, wanted)), None)
        if first is None:
            labels = ", ".join(cell.label for cell in race)
            raise BadInput(f"baseline={baseline} matches no setup. The sweep has: {labels}.")
        result += [first, *(cell for cell in race if cell is not first)]
    return tuple(replace(cell, position=number) for number, cell in enumerate(result, 1))


def _conditions(baseline: Any) -> list[Condition]:
    """From ``tf``, ``tf,xla``, ``framework=tf``, a list of these, or a mapping."""
    if baseline is None:
        return []
    if isinstance(baseline, dict):
        return [(str(key).lower(), str(value)) for key, value in baseline.items()]
    parts = baseline if isinstance(baseline, list) else str(baseline).split(",")
    pairs = (str(part).rpartition("=") for part in parts)
    return [(key.strip().lower() or None, value.strip()) for key, _, value in pairs]


def _raced(across: Sequence[str]) -> tuple[Key, ...]:
    return tuple(key for key in WORKLOAD_KEYS if key.across in across)


def _checked(name: str | None, value: str, across: Sequence[str]) -> Condition:
    known = {"setup", *(key.param for key in (*SETUP_KEYS, *_raced(across)) if key.param)}
    if name is not None and not known & {name, name.partition(".")[0]}:
        cure = next((key.across for key in WORKLOAD_KEYS if key.param == name), None)
        advice = f"Add across={cure}." if cure else nearest(name, known)
        raise BadInput(f"baseline: {name} is not a key of a setup. {advice}")
    is_model = "model" in across and not shutil.which(value)
    is_path = name == "python" or (name is None and "/" in value and not is_model)
    return name, (paths.interpreter(value) if is_path else value).lower()


def _matches(cell: Cell, wanted: list[Condition]) -> bool:
    if not wanted:
        return True
    options = declaration_of(cell.setup).options.items()
    params = {f"options.{name}": option.default for name, option in options if option.default}
    keys = (*SETUP_KEYS, *_raced(cell.across))
    params |= {key.name: as_text(key.default) for key in keys if not key.is_released}
    params |= params_of(cell.setup) | {"setup": cell.setup.label, "contender": cell.label}
    params |= params_under(_raced(cell.across), params_of(cell.workload))
    own = {name.lower(): value.lower() for name, value in params.items()}
    return all(
        {own.get(name, "none") for name in ([key] if key else _TELLING) if key or name in own}
        & {value, ALIASES.get(value)}
        for key, value in wanted
    )

"""Put each race's baseline first."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from duelbench.config import paths
from duelbench.core.abilities import declaration_of
from duelbench.core.cells import Cell, Race, races_of
from duelbench.core.declare import Key, as_text, params_of, params_under
from duelbench.core.keys import SETUP_KEYS, WORKLOAD_KEYS
from duelbench.core.parsers import ALIASES
from duelbench.errors import BadInput, nearest

#: A value without a key is looked for among these. A bare number or flag could mean many things.
_NEED_NO_KEY = (
    "framework", "accelerator", "mode", "device", "dtype", "python", "setup", "cell", "model",
)  # fmt: skip


class _Condition(NamedTuple):
    """One thing that the baseline must have: ``framework=tf``, or a bare ``tf``."""

    key: str | None
    value: str


def ordered(cells: Sequence[Cell], baseline: Any) -> tuple[Cell, ...]:
    """Return the cells race by race, with each race's baseline first, and numbered from 1.

    ``baseline`` is the value of that key. Without one, a race's first cell is its baseline.
    """
    git_refs = {cell.setup.git_ref for cell in cells}
    conditions = [
        _resolved(condition, git_refs, cells[0].across) for condition in _conditions_in(baseline)
    ]
    in_order: list[Cell] = []
    for race in races_of(cells):
        first = _first_match(race, conditions)
        if first is None:
            labels = ", ".join(cell.label for cell in race)
            raise BadInput(f"baseline={baseline} matches no setup. The sweep has: {labels}.")
        in_order.append(first)
        in_order += [cell for cell in race if cell is not first]
    return tuple(replace(cell, position=number) for number, cell in enumerate(in_order, 1))


def _conditions_in(baseline: Any) -> list[_Condition]:
    """Read ``tf``, ``tf,xla``, ``framework=tf``, a list of these, or a mapping."""
    if baseline is None:
        return []
    if isinstance(baseline, dict):
        return [_Condition(str(key).lower(), str(value)) for key, value in baseline.items()]
    parts = baseline if isinstance(baseline, list) else str(baseline).split(",")
    conditions = []
    for part in parts:
        key, _, value = str(part).rpartition("=")
        conditions.append(_Condition(key.strip().lower() or None, value.strip()))
    return conditions


def _resolved(
    condition: _Condition, git_refs: Collection[str | None], across: Sequence[str]
) -> _Condition:
    """Return the condition as a cell would state it: in lower case, and a Python by its path."""
    key, value = condition
    if not key and value in git_refs:
        key = "git_ref"  # Or else the slash in origin/main would make it a Python's path.
    if key:
        _check_key(key, across)
    if key == "python" or (not key and _is_path_of_a_python(value, across)):
        value = paths.interpreter(value)
    return _Condition(key, value.lower())


def _check_key(name: str, across: Sequence[str]) -> None:
    """Refuse a key in which the cells of a race cannot differ."""
    known = {"setup", *(key.param for key in (*SETUP_KEYS, *_raced_keys(across)) if key.param)}
    mapping_name = name.partition(".")[0]
    if name in known or mapping_name in known:
        return
    needed_across = next((key.across for key in WORKLOAD_KEYS if key.param == name), None)
    advice = f"Add across={needed_across}." if needed_across else nearest(name, known)
    raise BadInput(f"baseline: {name} is not a key of a setup. {advice}")


def _is_path_of_a_python(value: str, across: Sequence[str]) -> bool:
    """Return whether a bare value is a Python's path. Where models race, it may be a checkpoint."""
    is_model = "model" in across and not shutil.which(value)
    return "/" in value and not is_model


def _raced_keys(across: Sequence[str]) -> tuple[Key, ...]:
    """Return the keys of a workload that may differ within a race."""
    return tuple(key for key in WORKLOAD_KEYS if key.across in across)


def _first_match(race: Race, conditions: Sequence[_Condition]) -> Cell | None:
    if not conditions:
        return race[0]
    for cell in race:
        params = _params_to_match(cell)
        if all(_is_met(condition, params) for condition in conditions):
            return cell
    return None


def _params_to_match(cell: Cell) -> dict[str, str]:
    """Return all that a condition may name of a cell, in lower case.

    That is its labels, its params, and the defaults that its params leave out.
    """
    raced_keys = _raced_keys(cell.across)
    params = {}
    for name, option in declaration_of(cell.setup).options.items():
        if option.default:
            params[f"options.{name}"] = option.default
    for key in (*SETUP_KEYS, *raced_keys):
        if not key.is_released:
            params[key.name] = as_text(key.default)
    params |= params_of(cell.setup)
    params |= params_under(raced_keys, params_of(cell.workload))
    params |= {"setup": cell.setup.label, "cell": cell.label}
    return {name.lower(): value.lower() for name, value in params.items()}


def _is_met(condition: _Condition, params: dict[str, str]) -> bool:
    spellings = (condition.value, ALIASES.get(condition.value))
    if condition.key:
        return params.get(condition.key, "none") in spellings
    return any(params[name] in spellings for name in _NEED_NO_KEY if name in params)

"""How a key is declared, and what follows from a declaration. The keys are in ``core/keys.py``."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from duelbench.core.parsers import Parser
from duelbench.core.secrecy import HIDDEN

T = TypeVar("T")

#: A config with dotted keys and parsed values.
Flat = dict[str, Any]


@dataclass(frozen=True)
class Key:
    default: Any
    parse: Parser | None  # None for a value that planning derives from other keys
    help: str = ""
    more: str = ""  # what the manual's table of keys adds to the help
    name: str = ""  # in a command, if not the field's own
    param: str | None = ""  # in MLflow, if not ``name``; None is not logged
    unset: str | None = None  # the param's value where the key is null
    label: Callable[[Any], str] | None = None  # its part of a label, from the setup or workload
    is_text: bool = False  # taken as typed: Hydra would refuse "é", and read 1e5 as a number
    is_stored: bool = True  # in a cell's config.yaml, and so repeated by rerun
    across: str | None = None  # the value of ``across`` under which it may differ within a race
    needs_trust: bool = False  # a stored value could choose the code that runs
    in_id: bool = True  # false for what describes a backend, and changes no result
    is_released: bool = False  # part of format 1. A newer key shows only where it is set.
    attribute: str = ""
    type: Any = None

    @property
    def as_typed(self) -> str:
        return self.name.removesuffix(".name") + (".NAME" if self.default == {} else "")

    @property
    def default_text(self) -> str:
        """Empty where there is none, or where a preset gives it."""
        return "" if self.default in (None, "", {}, ()) else as_text(self.default)


def key(default: Any, parse: Parser | None, help: str = "", more: str = "", **details: Any) -> Any:
    """A dataclass field that is a key."""
    metadata = {"key": Key(default, parse, help, more, **details)}
    return field(default_factory=lambda: default, metadata=metadata)


released = functools.partial(key, is_released=True)


def _declared_by(owner: Any) -> tuple[Key, ...]:
    found = []
    for member in fields(owner):
        if declared := member.metadata.get("key"):
            name = declared.name or getattr(owner, "PREFIX", "") + member.name
            param = name if declared.param == "" else declared.param
            found.append(
                replace(declared, name=name, param=param, attribute=member.name, type=member.type)
            )
    return tuple(found)


keys_of: Callable[[Any], tuple[Key, ...]] = functools.cache(_declared_by)


def build(owner: type[T], flat: Mapping[str, Any], **others: Any) -> T:
    own = {key.attribute: flat[key.name] for key in keys_of(owner) if key.parse}
    return owner(**own | others)


def values_of(*owners: Any) -> list[tuple[Key, Any]]:
    """Every released key with its value, and every newer one that is not at its default."""
    pairs = ((key, getattr(one, key.attribute)) for one in owners for key in keys_of(type(one)))
    return [(key, value) for key, value in pairs if key.is_released or value != key.default]


def newer_in(*owners: Any) -> Flat:
    """What ids and labels add to those of the first release. A secret adds nothing."""
    newer: Flat = {}
    for key, value in values_of(*owners):
        if key.in_id and not key.is_released:
            if isinstance(value, dict):
                value = {name: item for name, item in value.items() if item != HIDDEN}
            newer |= {key.name: value} if value != key.default else {}
    return newer


def params_of(*owners: Any) -> dict[str, str]:
    """As MLflow logs them. Each entry of a mapping is a param of its own."""
    params: dict[str, Any] = {}
    for key, value in values_of(*owners):
        if key.param and isinstance(value, dict):
            params |= {f"{key.param}.{name}": item for name, item in value.items()}
        elif key.param:
            params[key.param] = key.unset if value is None else value
    return {name: as_text(value) for name, value in params.items() if value is not None}


def params_under(keys: tuple[Key, ...], params: Mapping[str, str]) -> dict[str, str]:
    """Those of a run's params that these keys logged."""
    found = {}
    for key in keys:
        if key.param and key.param in params:
            found[key.param] = params[key.param]
        elif key.param and key.default == {}:
            found |= {n: params[n] for n in sorted(params) if n.startswith(f"{key.param}.")}
    return found


def as_text(value: object) -> str:
    if isinstance(value, tuple):
        return str(value[0]) if len(value) == 1 else f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)

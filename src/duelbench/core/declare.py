"""How a key is declared, and what follows from a declaration. The keys are in ``core/keys.py``.

An *owner* is a dataclass whose fields are keys, such as ``Setup``, or an instance of one.
"""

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
    """The declaration of one key."""

    default: Any
    #: None for a value that planning derives from other keys, and that no command can set.
    parse: Parser | None
    help: str = ""
    #: What the manual's table of keys adds to the help.
    more: str = ""
    #: Its name in a command. If empty, ``keys_of`` fills in the field's name.
    name: str = ""
    #: Its param in MLflow, or None if it is not logged. If empty, ``keys_of`` fills in ``name``.
    param: str | None = ""
    #: The param's value where the key is null.
    unset: str | None = None
    #: Returns the key's part of a label, given the setup or the workload.
    label: Callable[[Any], str] | None = None
    #: Its value is taken as typed. Hydra would refuse "é", and read 1e5 as a number.
    is_text: bool = False
    #: It is kept in a cell's config.yaml, and so repeated by ``rerun``.
    is_stored: bool = True
    #: The value of the key ``across`` under which it may differ within a race.
    across: str | None = None
    #: A stored value of it could choose the code that runs.
    needs_trust: bool = False
    #: False for a key that changes no result, such as one that only describes a backend.
    in_id: bool = True
    #: It is part of format 1. A newer key shows only where it is not at its default.
    is_released: bool = False
    #: The name and the type of its field, which ``keys_of`` fills in.
    attribute: str = ""
    type: Any = None

    @property
    def is_mapping(self) -> bool:
        """Whether it has entries that are set one by one, as ``env.NAME`` is."""
        return bool(self.default == {})

    @property
    def as_typed(self) -> str:
        """Its name as the help shows it: ``model`` for ``model.name``, ``env.NAME`` for ``env``."""
        name = self.name.removesuffix(".name")
        return f"{name}.NAME" if self.is_mapping else name

    @property
    def default_text(self) -> str:
        """Its default as the help shows it: empty if it has none, or if a preset gives it."""
        return "" if self.default in (None, "", {}, ()) else as_text(self.default)


def key(default: Any, parse: Parser | None, help: str = "", more: str = "", **details: Any) -> Any:
    """Return a dataclass field that is a key. ``details`` are further fields of ``Key``."""
    metadata = {"key": Key(default, parse, help, more, **details)}
    return field(default_factory=lambda: default, metadata=metadata)


#: Declares a key of the first release.
released = functools.partial(key, is_released=True)


def _keys_declared_by(owner: Any) -> tuple[Key, ...]:
    """Return the keys of a dataclass, with their names and params filled in from its fields."""
    keys = []
    for member in fields(owner):
        declared = member.metadata.get("key")
        if declared is None:
            continue
        name = declared.name or getattr(owner, "PREFIX", "") + member.name
        param = name if declared.param == "" else declared.param
        keys.append(
            replace(declared, name=name, param=param, attribute=member.name, type=member.type)
        )
    return tuple(keys)


keys_of: Callable[[Any], tuple[Key, ...]] = functools.cache(_keys_declared_by)


def build(owner: type[T], flat: Mapping[str, Any], **attributes: Any) -> T:
    """Return an instance of ``owner`` with the config's values, over which ``attributes`` win."""
    from_config = {key.attribute: flat[key.name] for key in keys_of(owner) if key.parse}
    return owner(**(from_config | attributes))


def values_of(*owners: Any) -> list[tuple[Key, Any]]:
    """Return every released key with its value, and every newer one that is not at its default."""
    values = []
    for owner in owners:
        for key in keys_of(type(owner)):
            value = getattr(owner, key.attribute)
            if key.is_released or value != key.default:
                values.append((key, value))
    return values


def newer_in(*owners: Any) -> Flat:
    """Return the values that ids and labels add to those of the first release.

    A secret adds nothing.
    """
    newer: Flat = {}
    for key, value in values_of(*owners):
        if key.is_released or not key.in_id:
            continue
        if isinstance(value, dict):
            value = {name: item for name, item in value.items() if item != HIDDEN}
        if value != key.default:
            newer[key.name] = value
    return newer


def params_of(*owners: Any) -> dict[str, str]:
    """Return the values as MLflow logs them. Each entry of a mapping is a param of its own."""
    params: dict[str, Any] = {}
    for key, value in values_of(*owners):
        if not key.param:
            continue
        if isinstance(value, dict):
            params |= {f"{key.param}.{name}": item for name, item in value.items()}
        else:
            params[key.param] = key.unset if value is None else value
    return {name: as_text(value) for name, value in params.items() if value is not None}


def params_under(keys: tuple[Key, ...], params: Mapping[str, str]) -> dict[str, str]:
    """Return those of a run's params that these keys logged, in the order of the keys."""
    logged = {}
    for key in keys:
        if not key.param:
            continue
        if key.param in params:
            logged[key.param] = params[key.param]
        elif key.is_mapping:
            entries = sorted(name for name in params if name.startswith(f"{key.param}."))
            logged |= {name: params[name] for name in entries}
    return logged


def as_text(value: object) -> str:
    """Return a value as a command would write it: ``true``, ``a``, or ``[a,b]`` for a pair."""
    if isinstance(value, tuple):
        return str(value[0]) if len(value) == 1 else f"[{','.join(map(str, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)

"""The way between a config's keys and the frozen values that they declare.

A config is a *tree* as Hydra and YAML have it, or *flat*, with dotted keys such as ``model.name``.
A key that is a mapping, such as ``env``, stays one value in a flat config.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from duelbench.core.cells import Cell, Plan
from duelbench.core.declare import Flat, Key, build, keys_of
from duelbench.core.keys import KEYS, SWEEP_KEYS, Measure, Settings
from duelbench.core.secrecy import shown
from duelbench.errors import BadInput, nearest

#: Hydra's groups whose presets fill the node of the same name.
GROUPS = ("framework", "accelerator", "device", "model")
#: A key whose default is empty text has none, and a preset has to set it.
DEFAULTS: Flat = {name: key.default for name, key in KEYS.items() if key.default != ""}
#: How the default of ``seq_len`` stands in Hydra's config. As text, it can be interpolated and
#: parsed like a number, and yet be told from a preset that sets the same number.
UNSET_SEQ_LEN = str(DEFAULTS["seq_len"])
#: The nodes of a tree that hold keys, such as ``measure``.
_SECTIONS = {name.partition(".")[0] for name in KEYS if "." in name}
#: The keys that take any name below them.
_KEYS_WITH_ENTRIES = [key for key in KEYS.values() if key.is_mapping or key.type is Any]
_SWEEP_WIDE = {key.name for key in SWEEP_KEYS} - {"interpreters"}
#: A refusal quotes at most so many characters of an override.
_LONGEST_QUOTED = 300


def key_of(name: str) -> Key | None:
    """Return the key of that name, or the mapping that it is an entry of, or None."""
    if name in KEYS:
        return KEYS[name]
    return next((key for key in _KEYS_WITH_ENTRIES if name.startswith(f"{key.name}.")), None)


def is_sweep_wide(name: str) -> bool:
    """Return whether that key holds for a whole sweep, and so cannot be swept."""
    key = key_of(name)
    return key is not None and key.name in _SWEEP_WIDE


def is_text(name: str) -> bool:
    """Return whether that key's value is taken as typed, even if it looks like a number."""
    key = key_of(name)
    return key is not None and key.is_text


def no_such_key(name: str, written: str, groups: Sequence[str] = ()) -> BadInput:
    """Return the refusal of an unknown key, which offers the nearest key or one of ``groups``."""
    known = [other for other in KEYS if not other.startswith("framework.")]
    return BadInput(f"{written}: there is no key {name}. {nearest(name, [*known, *groups])}")


def as_override(name: str, value: Any) -> str:
    """Return ``name=value`` as a command would write it."""
    return f"{name}={'null' if value is None else value}"


def parse(name: str, value: Any) -> Any:
    """Return the clean value of a key, or of a mapping's entry such as ``env.NAME``."""
    key = key_of(name)
    if key is None:
        raise no_such_key(name, _quoted(name, value))
    assert key.parse is not None
    try:
        if name == key.name:
            return key.parse(value)
        entry = name.removeprefix(f"{key.name}.")
        return key.parse({entry: value}).get(entry)
    except OverflowError:
        raise BadInput(f"{_quoted(name, value)} is not valid. Use a smaller number.") from None
    except ValueError as error:
        raise BadInput(f"{_quoted(name, value)} is not valid. {error}") from None


def _quoted(name: str, value: Any) -> str:
    return shown(as_override(name, value))[:_LONGEST_QUOTED]


def flatten(tree: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield a tree's dotted keys with their values, which are not parsed."""
    for key, value in tree.items():
        if key not in _SECTIONS:
            yield str(key), value
        elif isinstance(value, dict):
            yield from ((f"{key}.{name}", item) for name, item in value.items())
        elif value is None:
            raise BadInput(f"{key}: has no keys under it in a preset. Fill or delete it.")
        else:
            raise BadInput(
                f"{key}: {value} cannot stand in a preset. To choose an option, write "
                f"`- override /{key}: {value}` under `defaults:`; to sweep, put "
                f"`{key}: {value}` under hydra.sweeper.params."
            )


def nested(flat: Flat) -> dict[str, Any]:
    """Return a flat config as a tree."""
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        section, _, last = name.rpartition(".")
        node = tree.setdefault(section, {}) if section else tree
        node[last] = value
    return tree


def parse_tree(tree: Mapping[str, Any]) -> Flat:
    """Return a tree as a flat config with parsed values, and with defaults for what it lacks."""
    return DEFAULTS | {name: parse(name, value) for name, value in flatten(tree)}


def with_values(flat: Flat, values: Flat) -> Flat:
    """Return a copy of the config with these parsed values, which may be entries of mappings."""
    flat = dict(flat)
    for name, value in values.items():
        key = key_of(name)
        if key is None or key.name == name:
            flat[name] = value
            continue
        entry = name.removeprefix(f"{key.name}.")
        # Only a model's config is nested. Elsewhere, a dot is part of the entry's name.
        path = entry.split(".") if key.name == "model.config" else [entry]
        flat[key.name] = _with_entry(flat.get(key.name), path, value)
        if value is None and not key.is_released:  # In a released mapping, null is a value.
            del flat[key.name][entry]
    return flat


def _with_entry(mapping: Any, path: Sequence[str], value: Any) -> dict[str, Any]:
    """Return a mapping with the value at that path. It is a copy, since cells share mappings."""
    copy = dict(mapping) if isinstance(mapping, dict) else {}
    name, *below = path
    copy[name] = _with_entry(copy.get(name), below, value) if below else value
    return copy


def settings_of(flat: Flat) -> Settings:
    """Return what the config says of the whole sweep."""
    return build(Settings, flat, measure=build(Measure, flat))


def tree_of(cell: Cell, plan: Plan) -> dict[str, Any]:
    """Return a tree of every key, with the value that it has for this cell."""
    flat = {}
    for owner in (cell.workload, cell.setup, plan.settings, plan.settings.measure, plan.tracking):
        for key in keys_of(type(owner)):
            if key.parse:
                flat[key.name] = getattr(owner, key.attribute)
    return nested(flat)

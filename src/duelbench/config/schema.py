"""The way between a config's keys and the frozen values that they declare."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from duelbench.core.cells import Cell, Plan
from duelbench.core.declare import Flat, Key, build, keys_of
from duelbench.core.keys import KEYS, SWEEP_KEYS, Measure, Settings
from duelbench.core.secrecy import shown
from duelbench.errors import BadInput, nearest

#: Hydra's groups whose presets fill the node of the same name.
GROUPS = ("framework", "accelerator", "device", "model")
#: A preset has to set what has no default.
DEFAULTS: Flat = {name: key.default for name, key in KEYS.items() if key.default != ""}
#: How the default of ``seq_len`` stands in Hydra's config. As text, it can be interpolated and
#: parsed like a number, and yet be told from a preset that sets the same number.
UNSET_SEQ_LEN = str(DEFAULTS["seq_len"])
_SECTIONS = {name.partition(".")[0] for name in KEYS if "." in name}
#: Keys that take any name below them.
_OPEN = [key for key in KEYS.values() if key.default == {} or key.type is Any]
_SWEEP_WIDE = {key.name for key in SWEEP_KEYS} - {"interpreters"}


def declared(name: str) -> Key | None:
    """The key itself, or the mapping that it is an entry of."""
    return KEYS.get(name) or next((k for k in _OPEN if name.startswith(k.name + ".")), None)


def is_sweep_wide(name: str) -> bool:
    return (key := declared(name)) is not None and key.name in _SWEEP_WIDE


def check_key(name: str, written: str, groups: tuple[str, ...] = ()) -> Key:
    if key := declared(name):
        return key
    known = [name for name in KEYS if not name.startswith("framework.")]
    raise BadInput(f"{written}: there is no key {name}. {nearest(name, [*known, *groups])}")


def parse(name: str, value: Any) -> Any:
    def written() -> str:
        return shown(f"{name}={'null' if value is None else value}")[:300]

    key = declared(name) or check_key(name, written())
    assert key.parse is not None
    entry = name.removeprefix(key.name + ".")
    try:
        return key.parse(value) if name == key.name else key.parse({entry: value}).get(entry)
    except OverflowError:
        raise BadInput(f"{written()} is not valid. Use a smaller number.") from None
    except ValueError as error:
        raise BadInput(f"{written()} is not valid. {error}") from None


def flatten(tree: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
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
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        section, _, last = name.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[last] = value
    return tree


def parse_tree(tree: Mapping[str, Any]) -> Flat:
    return DEFAULTS | {name: parse(name, value) for name, value in flatten(tree)}


def assigned(flat: Flat, values: Flat) -> Flat:
    """With these parsed values set. Mappings are copied, because cells share them."""
    flat = dict(flat)
    for name, value in values.items():
        if (key := declared(name)) and key.name != name:
            entry = name.removeprefix(key.name + ".")
            path = entry.split(".") if key.name == "model.config" else [entry]
            flat[key.name] = _with_entry(flat.get(key.name), path, value)
            if value is None and not key.is_released:
                del flat[key.name][entry]
        else:
            flat[name] = value
    return flat


def _with_entry(mapping: Any, path: Sequence[str], value: Any) -> dict[str, Any]:
    mapping, (name, *below) = mapping if isinstance(mapping, dict) else {}, path
    return dict(mapping) | {name: _with_entry(mapping.get(name), below, value) if below else value}


def settings_of(flat: Flat) -> Settings:
    return build(Settings, flat, measure=build(Measure, flat))


def tree_of(cell: Cell, plan: Plan) -> dict[str, Any]:
    """Every key, with the value that it has for this cell."""
    owners = (cell.workload, cell.setup, plan.settings, plan.settings.measure, plan.tracking)
    keys = ((key, one) for one in owners for key in keys_of(type(one)) if key.parse)
    return nested({key.name: getattr(one, key.attribute) for key, one in keys})

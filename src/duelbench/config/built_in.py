"""The presets that come with duelbench, whose names stand for known models."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from duelbench.core.declare import Flat

_PACKAGE = Path(__file__).resolve().parents[1]
_CHECKOUT = _PACKAGE.parents[1] / "conf"
#: An editable install keeps a stale copy in the package, so a checkout's own folder comes first.
BUILT_IN = _CHECKOUT if _PACKAGE.parent.name == "src" and _CHECKOUT.is_dir() else _PACKAGE / "conf"


@functools.cache
def _models() -> dict[str, dict[str, Any]]:
    presets = (yaml.safe_load(file.read_bytes()) for file in BUILT_IN.glob("model/*.yaml"))
    return {preset["name"]: preset for preset in presets}


def leaves_of(config: Mapping[str, Any], prefix: str = "") -> Flat:
    leaves: Flat = {}
    for name, value in config.items():
        is_branch = isinstance(value, dict) and value
        leaves |= leaves_of(value, f"{prefix}{name}.") if is_branch else {f"{prefix}{name}": value}
    return leaves


def other_source(flat: Flat) -> str | None:
    """The model's source, unless it is that of the built-in of its name."""
    source: str | None = flat["model.source"]
    return None if source == _models().get(flat["model.name"], {}).get("source") else source


def changes(flat: Flat, but: Collection[str] = ()) -> Flat:
    """How its config differs from that of the built-in of its name, if there is one."""
    preset, config = _models().get(flat["model.name"]), flat["model.config"]
    if not preset or not config or config == preset["config"] or "model.config" in but:
        return {}
    theirs, ours = leaves_of(preset["config"]), leaves_of(config)
    return {
        name: ours.get(name)
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
        and not any(f"{name}.".startswith(f"{typed}.") for typed in but)
    }


def clashes(flat: Flat) -> Flat:
    """The settings in which its config contradicts a built-in whose checkpoint it would load."""
    ours, source = flat["model.config"], flat["model.source"]
    return {
        name: ours[name]
        for preset in _models().values()
        if source and preset["source"] == source
        for name, value in preset["config"].items()
        if ours.get(name, value) != value
    }

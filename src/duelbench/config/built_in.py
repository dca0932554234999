"""The presets that come with duelbench, whose names stand for known models."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from duelbench.core.declare import Flat


def _folder_of_presets() -> Path:
    """Return the checkout's conf/ if this runs from a checkout, or else the package's.

    An editable install has both, and its copy in the package is stale.
    """
    package = Path(__file__).resolve().parents[1]
    in_checkout = package.parents[1] / "conf"
    if package.parent.name == "src" and in_checkout.is_dir():
        return in_checkout
    return package / "conf"


BUILT_IN = _folder_of_presets()


@functools.cache
def _models() -> dict[str, dict[str, Any]]:
    """Return the built-in models' presets, by their names."""
    presets = (yaml.safe_load(file.read_bytes()) for file in BUILT_IN.glob("model/*.yaml"))
    return {preset["name"]: preset for preset in presets}


def leaves_of(config: Mapping[str, Any], prefix: str = "") -> Flat:
    """Return a nested mapping's values by their dotted names. An empty mapping is a value."""
    leaves: Flat = {}
    for name, value in config.items():
        if isinstance(value, dict) and value:
            leaves |= leaves_of(value, f"{prefix}{name}.")
        else:
            leaves[f"{prefix}{name}"] = value
    return leaves


def other_source(flat: Flat) -> str | None:
    """Return the model's source, or None if it is that of the built-in model of its name."""
    source: str | None = flat["model.source"]
    preset = _models().get(flat["model.name"], {})
    return None if source == preset.get("source") else source


def changes(flat: Flat, ignored: Collection[str]) -> Flat:
    """Return the settings in which the model differs from the built-in of its name, if any.

    Leave out the settings that ``ignored`` names, and all below them.
    """
    preset = _models().get(flat["model.name"])
    config = flat["model.config"]
    if not preset or not config or config == preset["config"] or "model.config" in ignored:
        return {}
    current = leaves_of(config)
    original = leaves_of(preset["config"])
    return {
        name: current.get(name)
        for name in current | original
        if current.get(name) != original.get(name) and not _lies_under(name, ignored)
    }


def _lies_under(name: str, parents: Collection[str]) -> bool:
    return any(name == parent or name.startswith(f"{parent}.") for parent in parents)


def clashes(flat: Flat) -> Flat:
    """Return the settings in which the model contradicts a built-in with the same checkpoint."""
    config = flat["model.config"]
    source = flat["model.source"]
    clashing = {}
    for preset in _models().values():
        if not source or preset["source"] != source:
            continue
        for name, value in preset["config"].items():
            if name in config and config[name] != value:
                clashing[name] = config[name]
    return clashing

"""Hydra's own settings: each one works, or is refused by name."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from duelbench.config.overrides import Overrides, key_in
from duelbench.config.presets import Composed, Presets, plain
from duelbench.core.secrecy import shown
from duelbench.errors import BadInput

#: These settings work, and so do all below them.
_SUPPORTED = re.compile(
    r"hydra\.(run\.dir|sweep\.dir|sweeper\.params|launcher|searchpath|output_subdir|mode"
    r"|job\.(name|chdir|env_set|env_copy|config))($|\.)"
)
#: Hydra fills these in, so they always differ from its defaults.
_FILLED_IN = re.compile(r"hydra\.(runtime|overrides|job\.(override_dirname|config_name))($|\.)")
_LOGGING_GROUPS = ("hydra/job_logging", "hydra/hydra_logging")
#: Why a setting is refused, by the section of the hydra node that it lies in.
_WHY_UNSUPPORTED = {
    "sweeper": "duelbench measures whole grids",
    "sweep": "results are filed by race under hydra.sweep.dir",
    "callbacks": "Hydra starts no job here, so it would call nothing",
}
_CHDIR_NOTE = "hydra.job.chdir has no effect: paths stay relative to the folder where you started."
_SWEEP_DIR_NOTE = "hydra.sweep.dir is not used, since hydra.run.dir names the folder."


@dataclass(frozen=True)
class HydraNode:
    """What a sweep takes from Hydra's own settings."""

    sweep_dir: str
    #: The folder's name holds no date. A dated one gets a number if it is taken.
    is_fixed_dir: bool
    #: The folder within it for the three files that Hydra's users look for.
    subdir: str | None
    #: The node as it was written, and with its interpolations resolved.
    tree: dict[str, Any]
    resolved: dict[str, Any]
    notes: list[str]


def check(composed: Composed, command: Overrides, presets: Presets) -> None:
    """Refuse a setting of Hydra's that would have no effect, whether typed or in a preset."""
    name = next(_unsupported_settings(composed, command, presets), None)
    if name is not None:
        section = re.split("[./]", name)[1]
        why = _WHY_UNSUPPORTED.get(section, "it would have no effect")
        raise BadInput(f"{name} is not supported: {why}. Leave it out.")


def _unsupported_settings(
    composed: Composed, command: Overrides, presets: Presets
) -> Iterator[str]:
    """Yield their names. Where a typed group has brought a setting, yield the group's."""
    typed = [key_in(override) for override in command.hydra]
    yield from (name for name in typed if _FILLED_IN.match(name))

    # duelbench writes none of Hydra's logs, so a wish to switch them off is met.
    choices = composed.hydra["runtime"]["choices"]
    logs_switched_off = tuple(
        group.replace("/", ".")
        for group in _LOGGING_GROUPS
        if choices[group] in ("disabled", "none")
    )
    for name in _differences(presets.hydra_defaults(), composed.hydra, "hydra"):
        if _SUPPORTED.match(name) or _FILLED_IN.match(name) or name.startswith(logs_switched_off):
            continue
        group = "/".join(name.split(".")[:2])
        yield group if group in typed else name


def _differences(default: Any, given: Any, path: str) -> Iterator[str]:
    """Yield the dotted names at which two trees differ."""
    if isinstance(default, dict) and isinstance(given, dict):
        for name in default | given:
            yield from _differences(default.get(name), given.get(name), f"{path}.{name}")
    elif default != given:
        yield path


def fill_in(config: DictConfig, command: Overrides, presets: Presets, job_number: int = 0) -> None:
    """Set what Hydra tells a running job, so that ``${hydra:...}`` can be resolved."""
    node = config.hydra
    HydraConfig.instance().cfg = config  # type: ignore[assignment]
    OmegaConf.copy_cache(presets.clock, config)
    node.job.num = job_number
    node.job.id = job_number
    words = [_escaped(word) for word in command.words]
    node.overrides.task = words
    node.overrides.hydra = [_escaped(shown(override)) for override in command.hydra]
    node.job.override_dirname = _override_dirname(words, node.job.config.override_dirname)
    if _uses_run_dir(config, command, presets):
        node.sweep.dir = plain(node.run)["dir"]
    node.runtime.output_dir = os.path.abspath(os.path.expanduser(node.sweep.dir))
    OmegaConf.copy_cache(config, presets.clock)


def _escaped(text: str) -> str:
    """Escape each ``${``, so that OmegaConf gives the text back as it is."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _override_dirname(words: list[str], naming: DictConfig) -> str:
    """Join the overrides into a folder's name, as Hydra does under these settings for it."""
    included = sorted(word for word in words if key_in(word) not in naming.exclude_keys)
    return str(naming.item_sep.join(included).replace("=", naming.kv_sep))


def _uses_run_dir(config: DictConfig, command: Overrides, presets: Presets) -> bool:
    """Return whether ``hydra.run.dir`` names the folder. Every run is a sweep, so either key can.

    It does if it is typed, or if a preset sets it and nothing sets ``hydra.sweep.dir``.
    """
    if any("hydra.run.dir=" in override for override in command.hydra):
        return True
    defaults = presets.hydra_defaults()
    is_run_set = plain(config.hydra.run) != defaults["run"]
    is_sweep_set = plain(config.hydra.sweep) != defaults["sweep"]
    return is_run_set and not is_sweep_set


def read(composed: Composed, command: Overrides, presets: Presets) -> HydraNode:
    """Return Hydra's settings as they stand for the sweep's first cell."""
    fill_in(composed.config, command, presets)
    node = composed.config.hydra
    if node.output_subdir is not None and not re.fullmatch(r"\.?\w[\w.-]*", node.output_subdir):
        raise BadInput(f"hydra.output_subdir={node.output_subdir} is not valid. Give one name.")

    notes = []
    if node.job.chdir is not None:
        notes.append(_CHDIR_NOTE)
    sweep_as_composed = composed.hydra["sweep"]
    was_sweep_set = sweep_as_composed != presets.hydra_defaults()["sweep"]
    if was_sweep_set and sweep_as_composed != plain(node.sweep):
        notes.append(_SWEEP_DIR_NOTE)
    return HydraNode(
        sweep_dir=node.sweep.dir,
        is_fixed_dir="${now:" not in plain(node.sweep)["dir"],
        subdir=node.output_subdir,
        tree=_without_help(plain(node)),
        resolved=_without_help(plain(node, resolve=True)),
        notes=notes,
    )


def _without_help(node: dict[str, Any]) -> dict[str, Any]:
    return {name: section for name, section in node.items() if "help" not in name}

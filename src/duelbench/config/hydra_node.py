"""Hydra's own settings: each one works, or is refused by name."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from duelbench.config.overrides import Overrides
from duelbench.config.presets import Composed, Presets, plain
from duelbench.core.secrecy import shown
from duelbench.errors import BadInput

_WORKING = re.compile(
    r"hydra\.(run\.dir|sweep\.dir|sweeper\.params|launcher|searchpath|output_subdir|mode"
    r"|job\.(name|chdir|env_set|env_copy|config))($|\.)"
)
#: Hydra fills these in, so they always differ from its defaults.
_FILLED_IN = re.compile(r"hydra\.(runtime|overrides|job\.(override_dirname|config_name))($|\.)")
_LOGGING = ("hydra/job_logging", "hydra/hydra_logging")
_ADVICE = {
    "sweeper": "duelbench measures whole grids",
    "sweep": "results are filed by race under hydra.sweep.dir",
    "callbacks": "Hydra starts no job here, so it would call nothing",
}
_CHDIR = "hydra.job.chdir has no effect: paths stay relative to the folder where you started."


@dataclass(frozen=True)
class HydraNode:
    sweep_dir: str
    is_fixed_dir: bool  # or else dated, and numbered if it is taken
    subdir: str | None  # for the three files that Hydra's users look for
    tree: dict[str, Any]
    resolved: dict[str, Any]
    notes: list[str]


def check(composed: Composed, typed: Overrides, presets: Presets) -> None:
    names = [text.lstrip("+~").partition("=")[0] for text in typed.hydra]
    refused = [name for name in names if _FILLED_IN.match(name)]
    choices = composed.hydra["runtime"]["choices"]
    # duelbench writes none of Hydra's logs, so switching them off holds.
    off = tuple(g.replace("/", ".") for g in _LOGGING if choices[g] in ("disabled", "none"))
    for name in _differences(presets.hydra_defaults(), composed.hydra, "hydra"):
        if not (_WORKING.match(name) or _FILLED_IN.match(name) or name.startswith(off)):
            group = "/".join(name.split(".")[:2])
            refused.append(group if group in names else name)
    for name in refused:
        why = _ADVICE.get(re.split("[./]", name)[1], "it would have no effect")
        raise BadInput(f"{name} is not supported: {why}. Leave it out.")


def _differences(default: Any, given: Any, path: str) -> Iterator[str]:
    if isinstance(default, dict) and isinstance(given, dict):
        for name in default | given:
            yield from _differences(default.get(name), given.get(name), f"{path}.{name}")
    elif default != given:
        yield path


def fill_in(config: DictConfig, typed: Overrides, presets: Presets, number: int = 0) -> None:
    """What Hydra tells a running job, so that ``${hydra:...}`` can be resolved."""
    node, naming = config.hydra, config.hydra.job.config.override_dirname
    HydraConfig.instance().cfg = config  # type: ignore[assignment]
    OmegaConf.copy_cache(presets.clock, config)
    node.job.num = node.job.id = number
    words = list(map(_literal, typed.words))
    node.overrides.task, node.overrides.hydra = words, [_literal(shown(w)) for w in typed.hydra]
    named = (w for w in words if w.lstrip("+~").partition("=")[0] not in naming.exclude_keys)
    node.job.override_dirname = naming.item_sep.join(sorted(named)).replace("=", naming.kv_sep)
    if _uses_run_dir(config, typed, presets):
        node.sweep.dir = plain(node.run)["dir"]
    node.runtime.output_dir = os.path.abspath(os.path.expanduser(node.sweep.dir))
    OmegaConf.copy_cache(config, presets.clock)


def _literal(text: str) -> str:
    """Escaped, so that OmegaConf gives it back as it is."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _uses_run_dir(config: DictConfig, typed: Overrides, presets: Presets) -> bool:
    """Every run is a sweep, so either key names the folder."""
    is_default = plain(config.hydra.sweep) == presets.hydra_defaults()["sweep"]
    is_set = plain(config.hydra.run) != presets.hydra_defaults()["run"]
    return any("hydra.run.dir=" in text for text in typed.hydra) or (is_set and is_default)


def read(composed: Composed, typed: Overrides, presets: Presets) -> HydraNode:
    fill_in(composed.config, typed, presets)
    node = composed.config.hydra
    if node.output_subdir is not None and not re.fullmatch(r"\.?\w[\w.-]*", node.output_subdir):
        raise BadInput(f"hydra.output_subdir={node.output_subdir} is not valid. Give one name.")
    notes = [] if node.job.chdir is None else [_CHDIR]
    if composed.hydra["sweep"] not in (plain(node.sweep), presets.hydra_defaults()["sweep"]):
        notes.append("hydra.sweep.dir is not used, since hydra.run.dir names the folder.")
    tree, resolved = (
        {name: part for name, part in plain(node, resolve=resolve).items() if "help" not in name}
        for resolve in (False, True)
    )
    is_fixed = "${now:" not in plain(node.sweep)["dir"]
    return HydraNode(node.sweep.dir, is_fixed, node.output_subdir, tree, resolved, notes)

"""Hydra's composition, over the built-in presets with the user's laid on top."""

import codecs
import contextlib
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from duelbench.config.schema import ALIASES
from duelbench.errors import BadInput, nearest

_PACKAGE = Path(__file__).resolve().parents[1]
_CHECKOUT = _PACKAGE.parents[1] / "conf"
#: An editable install keeps a stale copy in the package, so a checkout's own folder comes first.
BUILT_IN = _CHECKOUT if _PACKAGE.parent.name == "src" and _CHECKOUT.is_dir() else _PACKAGE / "conf"
_WHOLE_CONFIG_GROUPS = ("shape", "experiment")
_NODE_GROUPS = ("framework", "accelerator", "device", "model")
_ROOT_GROUPS = (*_NODE_GROUPS, *_WHOLE_CONFIG_GROUPS)
_PACKAGE_HEADER = re.compile(r"^\s*#\s*@package\s+(\S+).*$", re.MULTILINE)
#: Each launcher's library, and the extra that installs it.
LAUNCHER_NEEDS = {
    "joblib": ("joblib", "joblib"),
    "submitit_local": ("submitit", "slurm"),
    "submitit_slurm": ("submitit", "slurm"),
}
_MISSING_PLUGIN = re.compile(rf"Could not \w+ 'hydra/launcher/({'|'.join(LAUNCHER_NEEDS)})'")


@dataclass(frozen=True)
class Composed:
    tree: dict[str, Any]  # without the hydra node, unresolved
    grid: dict[str, Any]  # hydra.sweeper.params
    config: DictConfig


class Presets:
    def __init__(
        self, options: dict[str, list[str]], user_dirs: Sequence[Path], contained: Collection[str]
    ) -> None:
        self.options = options
        self.user_dirs = user_dirs
        self._contained = contained  # groups whose presets set nothing outside their own node
        self._wholes: dict[tuple[str, ...], Composed] = {}
        self._nodes: dict[tuple[str, ...], Any] = {}

    def option(self, group: str, value: Any) -> str:
        """The preset that ``value`` means, in any letter case or by another common name."""
        known = self.options[group]
        if value is None and group != "accelerator":
            return "null"
        name = "none" if value is None else str(value)
        by_lower = {option.lower(): option for option in known}
        found = name if name in known else by_lower.get(name.lower())
        if found := found or by_lower.get(ALIASES.get(name.lower(), "")):
            return found
        advice = nearest(name, known)
        if group == "model":
            other = f"For a Hub id or a folder, write checkpoint={name}."
            advice = other if "/" in name else f"{advice} {other}"
        raise BadInput(f"{group}={name}: there is no such {group}. {advice}")

    def compose(self, groups: Mapping[str, str], hydra: Sequence[str] = ()) -> Composed:
        """A composition takes a tenth of a second, so nodes that are known are put together."""
        written = {
            group: f"{'' if group in _ROOT_GROUPS else '+'}{group}='{option}'"
            for group, option in groups.items()
            if option != "null"
        }
        rest = (*(text for group, text in written.items() if group not in self._contained), *hydra)
        keys = {group: (*rest, group, written.get(group, "")) for group in self._contained}
        if rest not in self._wholes or any(key not in self._nodes for key in keys.values()):
            whole = self._wholes[rest] = self._compose([*written.values(), *hydra])
            self._nodes |= {key: whole.tree.get(group, {}) for group, key in keys.items()}
        whole = self._wholes[rest]
        nodes = {group: self._nodes[key] for group, key in keys.items()}
        return replace(whole, tree=whole.tree | nodes)

    def _compose(self, overrides: Sequence[str]) -> Composed:
        try:
            config = compose("config", list(overrides), return_hydra_config=True)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            cause = str(error).partition("Config search path:")[0].strip()
            cause += f" ({error.__cause__})" if error.__cause__ else ""
            if plugin := _MISSING_PLUGIN.search(cause):
                _, extra = LAUNCHER_NEEDS[plugin[1]]
                cause = f"{plugin[1]} is not installed. In the checkout: pip install '.[{extra}]'"
            raise BadInput(f"cannot compose {' '.join(overrides)}: {cause}") from None
        own_keys = [str(key) for key in config if key != "hydra"]
        grid = config.hydra.sweeper.get("params")
        return Composed(
            _plain(OmegaConf.masked_copy(config, own_keys)), _plain(grid) if grid else {}, config
        )

    def backend_folder(self, target: str) -> str | None:
        """The user's folder that holds a backend's module, if one does."""
        top = target.partition(".")[0]
        for folder in self.user_dirs:
            for place in (folder, folder / "framework"):
                if (place / f"{top}.py").is_file() or (place / top / "__init__.py").is_file():
                    return str(place)
        return None


@contextlib.contextmanager
def open_presets(config_dirs: Sequence[str] = ()) -> Iterator[Presets]:
    """Presets are copied into one folder, because Hydra's own search would let a built-in
    hide the user's file of the same name, and misses a package header behind a BOM."""
    user_dirs = [Path(folder).expanduser().absolute() for folder in config_dirs]
    with tempfile.TemporaryDirectory(prefix="duelbench-conf-") as merged:
        options: dict[str, set[str]] = {}
        contained = set(_NODE_GROUPS)
        for folder in (BUILT_IN, *user_dirs):
            if not folder.is_dir():
                raise BadInput(f"--config-dir {folder} is no folder. Give the one with presets.")
            for name, file in _preset_files(folder):
                target = Path(merged, name)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_text(text := _text(file, name), encoding="utf-8")
                if folder != BUILT_IN:
                    contained -= _reach(text, name.parts[0])
                if len(name.parts) == 2 and name.parts[0] != "hydra":
                    options.setdefault(name.parts[0], set()).add(name.stem)
        with initialize_config_dir(merged, job_name="duelbench", version_base="1.3"):
            listed = {group: sorted(names) for group, names in options.items()}
            yield Presets(listed, user_dirs, contained)


@contextlib.contextmanager
def resolving() -> Iterator[None]:
    """Turn a faulty interpolation into bad input that names its key."""
    try:
        yield
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise BadInput(f"{error.full_key}: {cause}. Correct the ${{...}} in it.") from None


def _reach(text: str, group: str) -> set[str]:
    """The groups that a user's preset could tie to each other, so that each needs composing."""
    content = yaml.safe_load(text)
    defaults = str(content.get("defaults", "")) if isinstance(content, dict) else ""
    leaves_its_node = _PACKAGE_HEADER.search(text) or re.search(r"[/@]", defaults)
    is_entangled = "${" in defaults or (group in _NODE_GROUPS and leaves_its_node)
    return set(_NODE_GROUPS) if is_entangled else set()


def _preset_files(folder: Path) -> Iterator[tuple[Path, Path]]:
    for pattern in ("*.y*ml", "*/*.y*ml", "hydra/*/*.y*ml"):
        for file in sorted(folder.glob(pattern)):
            name = file.relative_to(folder).with_suffix(".yaml")
            is_hidden = any(part.startswith(".") for part in name.parts)
            is_foreign_root = folder != BUILT_IN and name == Path("config.yaml")
            if file.is_file() and not is_hidden and not is_foreign_root:
                yield name, file


def _text(file: Path, name: Path) -> str:
    if file.is_relative_to(BUILT_IN):
        return file.read_text(encoding="utf-8")
    try:
        data = file.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = "\n".join(data.decode("utf-16" if is_utf16 else "utf-8-sig").splitlines()) + "\n"
        content = yaml.safe_load(text)
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise BadInput(f"cannot read {file}. Save it as YAML in UTF-8.\n{error}") from None
    if not text.strip():
        raise BadInput(f"{file} is empty, and would quietly give the defaults. Fill or delete it.")
    group = name.parts[0]
    # Hydra reads the header only from the first lines. Shapes and experiments always need one.
    if header := _PACKAGE_HEADER.search(text):
        text = f"# @package {header[1]}\n{text}"
    elif group in _WHOLE_CONFIG_GROUPS:
        text = f"# @package _global_\n{text}"
    elif group == "model" and isinstance(content, dict) and "name" not in content:
        # Or a preset that extends another would be logged under the other's name.
        text = yaml.safe_dump(content | {"name": name.stem}, sort_keys=False)
    return text


def _plain(config: Any) -> dict[str, Any]:
    tree = OmegaConf.to_container(config)
    assert isinstance(tree, dict)
    return {str(key): value for key, value in tree.items()}

"""Hydra's reader of a folder of presets, for files as people save them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from duelbench.config.built_in import BUILT_IN
from duelbench.config.preset_yaml import read_yaml
from duelbench.config.schema import GROUPS
from duelbench.errors import BadInput

#: Their presets set top-level keys, with or without a ``# @package _global_`` header.
GLOBAL_GROUPS = ("shape", "experiment")
#: Editors add the last part, and file managers hide it.
_SUFFIX = re.compile(r"\.ya?ml(\.txt)?$", re.IGNORECASE)
#: Ends the name under which a built-in can be had while the user's file has taken its own.
_ORIGINAL = "__built_in"


class PresetFiles(FileConfigSource):
    #: Set when a file is read by which one group's choice could change another group's node.
    ties_groups = False

    @staticmethod
    def scheme() -> str:
        return "presets"

    def _folders(self, group: str) -> Sequence[Path]:
        """The group's own, and any that was evidently meant to be, such as ``models``."""
        spellings = (group, f"{group}s") if group in (*GROUPS, *GLOBAL_GROUPS) else ()
        meant = (path for path in _entries(Path(self.path)) if path.name.lower() in spellings)
        return [path for path in dict.fromkeys([Path(self.path, group), *meant]) if path.is_dir()]

    def _file(self, config_path: str) -> Path | None:
        group, _, name = _SUFFIX.sub("", config_path).rpartition("/")
        if (group, name) == ("", "config") and self.provider == "--config-dir":
            return None  # some other program's
        if Path(self.path) == BUILT_IN:
            name = name.removesuffix(_ORIGINAL)
        files = [file for file in self._files(group) if _stem(file).lower() == name.lower()]
        home = Path(self.path, group)
        placed = [file for file in files if home.is_dir() and home.samefile(file.parent)]
        files = [file for file in placed if _stem(file) == name] or placed or files
        if len(files) > 1:
            raise BadInput(f"{files[0]} and {files[1]} are both the preset {name}. Keep one.")
        if files and not placed:
            raise BadInput(f"{files[0]} is not read there. Rename its folder to {group}.")
        return files[0] if files else None

    def _files(self, group: str) -> Sequence[Path]:
        folders = {folder.stat().st_ino: folder for folder in self._folders(group)}.values()
        files = (file for folder in folders for file in _entries(folder))
        return [file for file in files if _SUFFIX.search(file.name) and not file.is_dir()]

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def is_group(self, config_path: str) -> bool:
        return bool(self._folders(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        names = set()
        if results_filter is not ObjectType.GROUP:
            names |= set(map(_stem, self._files(config_path)))
        if results_filter is not ObjectType.CONFIG:
            names |= {path.name for path in _entries(Path(self.path, config_path)) if path.is_dir()}
        return sorted(names - {"__pycache__"})

    def load_config(self, config_path: str) -> ConfigResult:
        file, group = self._file(config_path), config_path.rpartition("/")[0]
        assert file is not None
        top = group.partition("/")[0]
        try:
            text = yaml.reader.Reader(file.read_bytes()).buffer.strip("\ufeff\0")  # for comments
            comments = (line.replace("#", "# ", 1).split() for line in text.splitlines())
            headers = (w[2] for w in comments if w[:2] == ["#", "@package"] and w[2:])
            package = next(headers, "_global_" if top in GLOBAL_GROUPS else None)
            tree = read_yaml(file, (package or group.replace("/", ".")).removeprefix("_global_"))
            if not text.strip() or not isinstance(tree, dict):
                raise BadInput(f"{file} is empty, or holds no keys. Fill or delete it.")
            if isinstance(tree.get("defaults"), list):
                tree["defaults"] = [_default(entry, group, file) for entry in tree["defaults"]]
            config: Any = OmegaConf.create(tree)
        except OmegaConfBaseException as error:
            raise BadInput(
                f"{file}: {str(error).splitlines()[0]}. Correct {error.full_key}."
            ) from None
        except (OSError, yaml.YAMLError, ValueError) as error:
            raise BadInput(f"cannot read {file}. Save it as YAML in UTF-8.\n{error}") from None
        if top == "model" and not package and "name" not in config:
            # Or one that extends another would be logged as the other.
            config.name = _stem(Path(config_path))
        defaults = str(config.get("defaults", ""))
        leaves_its_node = package or "/" in defaults or "@" in defaults
        if "${" in defaults or (top in GROUPS and leaves_its_node):
            PresetFiles.ties_groups = True
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise BadInput(f"cannot read {folder}: {error.strerror}. Check its rights.") from None


def _stem(file: Path) -> str:
    return _SUFFIX.sub("", file.name)


def _default(entry: Any, group: str, file: Path) -> Any:
    """Without a suffix, which Hydra would take for part of a package's name."""
    if isinstance(entry, dict):
        return {key: _SUFFIX.sub("", v) if isinstance(v, str) else v for key, v in entry.items()}
    if not isinstance(entry, str):
        return entry
    path, at, package = entry.partition("@")
    path, own = _SUFFIX.sub("", path), _stem(file).lower()
    is_itself = path.lower() in (own, f"/{group}/{own}")
    if is_itself and (BUILT_IN / group / f"{own}.yaml").exists():
        path = own + _ORIGINAL
    return path + at + package

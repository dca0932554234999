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
#: The provider of the user's folders, as Hydra's ``--info`` lists it. Under this one, a folder's
#: config.yaml is taken for some other program's.
USERS_PROVIDER = "--config-dir"
#: Editors add the .txt, and file managers hide it.
_SUFFIX = re.compile(r"\.ya?ml(\.txt)?$", re.IGNORECASE)
#: Ends the name under which a built-in can be had while the user's file has taken its own.
_BUILT_IN_SUFFIX = "__built_in"


class PresetFiles(FileConfigSource):
    """One folder of presets. A ``config_path`` is Hydra's name within it, as in ``model/gpt2``."""

    #: Set when a file is read by which one group's choice could change another group's node.
    ties_groups = False

    @staticmethod
    def scheme() -> str:
        return "presets"

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def is_group(self, config_path: str) -> bool:
        return bool(self._folders(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        """Return the names of a group's presets, of its subgroups, or of both."""
        names = set()
        if results_filter is not ObjectType.GROUP:
            names |= {_stem(file) for file in self._files(config_path)}
        if results_filter is not ObjectType.CONFIG:
            names |= {path.name for path in _entries(Path(self.path, config_path)) if path.is_dir()}
        return sorted(names - {"__pycache__"})

    def load_config(self, config_path: str) -> ConfigResult:
        """Read one preset, and note in ``ties_groups`` if it reaches into another group."""
        file = self._file(config_path)
        assert file is not None
        group = config_path.rpartition("/")[0]
        config, package = _read_preset(file, group)
        if _top_of(group) == "model" and not package and "name" not in config:
            # Without a name of its own, a model that extends another would be logged as the other.
            config.name = _stem(Path(config_path))
        if _could_change_other_groups(config, group, package):
            PresetFiles.ties_groups = True
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def _file(self, config_path: str) -> Path | None:
        """Return the preset's file, in any letter case and with any suffix, or None.

        Refuse a preset that has two files, or whose file lies in a misnamed folder.
        """
        group, _, name = _SUFFIX.sub("", config_path).rpartition("/")
        if not group and name == "config" and self.provider == USERS_PROVIDER:
            return None
        if Path(self.path) == BUILT_IN:
            name = name.removesuffix(_BUILT_IN_SUFFIX)

        folder = Path(self.path, group)
        in_any_folder = [file for file in self._files(group) if _stem(file).lower() == name.lower()]
        in_the_folder = [
            file for file in in_any_folder if folder.is_dir() and folder.samefile(file.parent)
        ]
        in_the_same_case = [file for file in in_the_folder if _stem(file) == name]
        files = in_the_same_case or in_the_folder or in_any_folder
        if not files:
            return None
        if len(files) > 1:
            raise BadInput(f"{files[0]} and {files[1]} are both the preset {name}. Keep one.")
        if not in_the_folder:
            raise BadInput(f"{files[0]} is not read there. Rename its folder to {group}.")
        return files[0]

    def _files(self, group: str) -> Sequence[Path]:
        """Return the YAML files in all the group's folders."""
        # Where letter case is ignored, two of their names may be one folder.
        by_inode = {folder.stat().st_ino: folder for folder in self._folders(group)}
        paths = [path for folder in by_inode.values() for path in _entries(folder)]
        return [path for path in paths if _SUFFIX.search(path.name) and not path.is_dir()]

    def _folders(self, group: str) -> Sequence[Path]:
        """Return the group's folder, and any that was evidently meant to be, such as ``models``."""
        spellings = (group, f"{group}s") if group in (*GROUPS, *GLOBAL_GROUPS) else ()
        meant = [path for path in _entries(Path(self.path)) if path.name.lower() in spellings]
        return [path for path in dict.fromkeys([Path(self.path, group), *meant]) if path.is_dir()]


def _read_preset(file: Path, group: str) -> tuple[Any, str | None]:
    """Return a preset's config and its package, which is None where that is its group's node."""
    try:
        text = _text_of(file)
        package = _package_in_header(text)
        if package is None and _top_of(group) in GLOBAL_GROUPS:
            package = "_global_"
        node = (package or group.replace("/", ".")).removeprefix("_global_")
        tree = read_yaml(file, node)
        if not text.strip() or not isinstance(tree, dict):
            raise BadInput(f"{file} is empty, or holds no keys. Fill or delete it.")
        if isinstance(tree.get("defaults"), list):
            tree["defaults"] = [_mended_default(entry, group, file) for entry in tree["defaults"]]
        return OmegaConf.create(tree), package
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise BadInput(f"{file}: {cause}. Correct {error.full_key}.") from None
    except (OSError, yaml.YAMLError, ValueError) as error:
        raise BadInput(f"cannot read {file}. Save it as YAML in UTF-8.\n{error}") from None


def _text_of(file: Path) -> str:
    """Return a file's text with its comments, decoded as YAML's reader decodes it."""
    text: str = yaml.reader.Reader(file.read_bytes()).buffer
    return text.strip("\ufeff\0")


def _package_in_header(text: str) -> str | None:
    """Return NAME from the first comment that reads ``# @package NAME``."""
    for line in text.splitlines():
        words = line.replace("#", "# ", 1).split()
        if words[:2] == ["#", "@package"] and len(words) > 2:
            return words[2]
    return None


def _mended_default(entry: Any, group: str, file: Path) -> Any:
    """Return an entry of a preset's ``defaults:`` as Hydra needs it.

    It loses its suffix, which Hydra would take for part of a package's name. An entry with the
    file's own name means the built-in preset of that name.
    """
    if isinstance(entry, dict):
        return {
            key: _SUFFIX.sub("", choice) if isinstance(choice, str) else choice
            for key, choice in entry.items()
        }
    if not isinstance(entry, str):
        return entry
    path, at, package = entry.partition("@")
    path = _SUFFIX.sub("", path)
    files_name = _stem(file).lower()
    names_itself = path.lower() in (files_name, f"/{group}/{files_name}")
    if names_itself and (BUILT_IN / group / f"{files_name}.yaml").exists():
        path = files_name + _BUILT_IN_SUFFIX
    return path + at + package


def _could_change_other_groups(config: Any, group: str, package: str | None) -> bool:
    """Return whether a preset's defaults are interpolated, or it sets keys outside its node."""
    defaults = str(config.get("defaults", ""))
    leaves_its_node = bool(package) or "/" in defaults or "@" in defaults
    return "${" in defaults or (_top_of(group) in GROUPS and leaves_its_node)


def _top_of(group: str) -> str:
    return group.partition("/")[0]


def _entries(folder: Path) -> list[Path]:
    """Return what a folder holds, sorted, and nothing if there is no such folder."""
    try:
        return sorted(folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise BadInput(f"cannot read {folder}: {error.strerror}. Check its rights.") from None


def _stem(file: Path) -> str:
    return _SUFFIX.sub("", file.name)

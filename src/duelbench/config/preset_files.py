"""Hydra's reader of a folder of presets, for files as people save them."""

from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from duelbench.config.schema import GROUPS
from duelbench.errors import BadInput

_PACKAGE = Path(__file__).resolve().parents[1]
_CHECKOUT = _PACKAGE.parents[1] / "conf"
#: An editable install keeps a stale copy in the package, so a checkout's own folder comes first.
BUILT_IN = _CHECKOUT if _PACKAGE.parent.name == "src" and _CHECKOUT.is_dir() else _PACKAGE / "conf"
#: Their presets set top-level keys, with or without a ``# @package _global_`` header.
GLOBAL_GROUPS = ("shape", "experiment")


class PresetFiles(FileConfigSource):
    #: Set when a file is read by which one group's choice could change another group's node.
    ties_groups = False

    @staticmethod
    def scheme() -> str:
        return "presets"

    def _file(self, config_path: str) -> Path | None:
        name = config_path.removesuffix(".yaml").removesuffix(".yml")
        if name == "config" and self.provider == "--config-dir":
            return None  # some other program's
        files = (Path(self.path, name + suffix) for suffix in (".yml", ".yaml"))
        return next(filter(Path.is_file, files), None)

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def load_config(self, config_path: str) -> ConfigResult:
        file, group = self._file(config_path), config_path.partition("/")[0]
        assert file is not None
        try:
            with file.open("rb") as stream:
                config: Any = OmegaConf.load(stream)
            text = yaml.reader.Reader(file.read_bytes()).buffer.strip("\ufeff\0")  # for comments
        except (OSError, yaml.YAMLError) as error:
            raise BadInput(f"cannot read {file}. Save it as YAML in UTF-8.\n{error}") from None
        if not text.strip() or not OmegaConf.is_dict(config):
            raise BadInput(f"{file} is empty, or holds no keys. Fill or delete it.")
        comments = (line.replace("#", "# ", 1).split() for line in text.splitlines())
        headers = (words[2] for words in comments if words[:2] == ["#", "@package"] and words[2:])
        package = next(headers, "_global_" if group in GLOBAL_GROUPS else None)
        if group == "model" and not package and "name" not in config:
            config.name = file.stem  # or one that extends another would be logged as the other
        defaults = str(config.get("defaults", ""))
        leaves_its_node = package or "/" in defaults or "@" in defaults
        if "${" in defaults or (group in GROUPS and leaves_its_node):
            PresetFiles.ties_groups = True
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

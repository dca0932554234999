"""Hydra's composition, over the built-in presets with the user's laid on top."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from duelbench.config import schema
from duelbench.config.built_in import BUILT_IN
from duelbench.config.preset_files import GLOBAL_GROUPS, PresetFiles
from duelbench.core.parsers import ALIASES
from duelbench.core.secrecy import shown
from duelbench.errors import BadInput, nearest

#: Each launcher's library, and the extra that installs it.
LAUNCHER_NEEDS = {
    "joblib": ("joblib", "joblib"),
    "submitit_local": ("submitit", "slurm"),
    "submitit_slurm": ("submitit", "slurm"),
}
_ONE_THREAD = threading.RLock()  # Hydra keeps its state in singletons


@dataclass(frozen=True)
class Composed:
    tree: dict[str, Any]  # without the hydra node, unresolved
    hydra: dict[str, Any]  # likewise
    config: DictConfig

    @property
    def grid(self) -> dict[str, Any]:
        return dict(self.hydra["sweeper"].get("params") or {})


class Presets:
    def __init__(
        self, folders: Sequence[Path], config_name: str | None, searchpath: list[str]
    ) -> None:
        self._folders, self._searchpath = folders, searchpath
        self.config_name = (config_name or "config").removesuffix(".yaml").removesuffix(".yml")
        self._is_own_root = config_name is None
        #: Holds ``${now:...}``, so that it is one moment in every config.
        self.clock = OmegaConf.create()
        provider = (
            "--config-name" if config_name and self.config_name == "config" else "--config-dir"
        )
        path = create_config_search_path(f"presets://{BUILT_IN}")
        for folder in reversed(folders):  # Hydra alone would let a built-in hide the user's file
            path.prepend(provider, f"presets://{folder}", SearchPathQuery(provider="main"))
        # Not through hydra.initialize, which fails in a program that uses Hydra itself.
        self.hydra = Hydra("duelbench", ConfigLoaderImpl(path))
        self.options = functools.cache(self._options)
        self._compose = functools.cache(self._compose_now)
        self.hydra_defaults = functools.cache(self._hydra_defaults)
        self._wholes: dict[tuple[str, ...], Composed] = {}
        self._nodes: dict[tuple[str, ...], Any] = {}

    def _options(self, group: str) -> list[str]:
        """Empty for a name that is no group."""
        if schema.declared(group):
            return []
        root = None if self._is_own_root else self.config_name  # which may extend the search path
        found = self.hydra.config_loader.get_group_options(
            group, config_name=root, overrides=self._searchpath
        )
        return [name for name in found if not name.startswith(".")]

    def _hydra_defaults(self) -> dict[str, Any]:
        return dict(plain(self.hydra.compose_config(None, [], RunMode.MULTIRUN).hydra))

    def option(self, group: str, value: Any) -> str:
        """The preset that ``value`` means, in any letter case or by another common name."""
        known = self.options(group)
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

    def written(self, groups: Mapping[str, str]) -> dict[str, str]:
        """Each group's choice as an override for Hydra."""
        listed = [*schema.GROUPS, *GLOBAL_GROUPS]
        if not self._is_own_root:
            listed = self._compose(*self._searchpath)[0].hydra["runtime"]["choices"]
        return {
            group: f"{'' if group in listed else '+'}{group}='{option}'"
            for group, option in groups.items()
            if option != "null"
        }

    def compose(self, groups: Mapping[str, str], hydra: Sequence[str] = ()) -> Composed:
        return self._compose(*self.written(groups).values(), *hydra)[0]

    def compose_quickly(self, groups: Mapping[str, str], hydra: Sequence[str] = ()) -> Composed:
        """A composition takes a tenth of a second, so nodes from earlier ones are put together.

        ``config`` may then be that of other choices for the groups in ``schema.GROUPS``.
        """
        written = self.written(groups)
        rest = (*(text for group, text in written.items() if group not in schema.GROUPS), *hydra)
        keys = {group: (*rest, group, written.get(group, "")) for group in schema.GROUPS}
        if any(key not in self._nodes for key in keys.values()):
            whole, are_nodes_apart = self._compose(*written.values(), *hydra)
            if not are_nodes_apart:
                return whole
            self._wholes[rest] = whole
            self._nodes |= {key: whole.tree.get(group, {}) for group, key in keys.items()}
        nodes = {group: self._nodes[key] for group, key in keys.items()}
        return replace(self._wholes[rest], tree=self._wholes[rest].tree | nodes)

    def _compose_now(self, *overrides: str) -> tuple[Composed, bool]:
        PresetFiles.ties_groups = False
        try:
            config = self.hydra.compose_config(self.config_name, list(overrides), RunMode.MULTIRUN)
        except RecursionError:
            raise BadInput("a preset lists itself under defaults:. Give it another name.") from None
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            cause = str(error).partition("Config search path:")[0].strip()
            cause += f" ({str(error.__cause__).partition(chr(10))[0]})" if error.__cause__ else ""
            for name, (_, extra) in LAUNCHER_NEEDS.items():
                if f"'hydra/launcher/{name}'" in cause:
                    cause = f"{name} is not installed. In the checkout: pip install '.[{extra}]'"
            cause = cause.partition("\n    full_key:")[0]
            if "Cannot find primary config" in cause:
                cause = "there is no such file. Name its folder with --config-dir."
            asked = " ".join(map(shown, overrides)) or f"--config-name {self.config_name}"
            raise BadInput(f"cannot compose {asked}: {cause}") from None
        except KeyError as error:
            raise BadInput(f"hydra.job.env_copy: the environment has no {error}.") from None
        tree = plain(config)
        hydra = tree.pop("hydra")
        if variables := hydra["job"]["env_set"]:
            tree["env"] = variables | (tree.get("env") or {})
            OmegaConf.update(config, "env", tree["env"], merge=False, force_add=True)
        return Composed(tree, hydra, config), not (PresetFiles.ties_groups or hydra["searchpath"])

    def backend_folder(self, target: str) -> str | None:
        """The user's folder that holds a backend's module, if one does."""
        top = target.partition(".")[0]
        for folder in self._folders:
            for place in (folder, folder / "framework"):
                if (place / f"{top}.py").is_file() or (place / top / "__init__.py").is_file():
                    return str(place)
        return None


@contextlib.contextmanager
def open_presets(
    config_dirs: Sequence[str] = (), config_name: str | None = None, arguments: Sequence[str] = ()
) -> Iterator[Presets]:
    """Inside it, a faulty interpolation is bad input that names its key."""
    folders = [Path(folder).expanduser().absolute() for folder in config_dirs]
    for folder in folders:
        if not folder.is_dir():
            raise BadInput(f"--config-dir {folder} is no folder. Give the one with presets.")
    with _ONE_THREAD:
        version.setbase("1.3")
        Plugins.instance().register(PresetFiles)
        own = {k: v for k, v in schema.DEFAULTS.items() if k.split(".")[0] not in schema.GROUPS}
        own["seq_len"] = schema.UNSET_SEQ_LEN
        ConfigStore.instance().store("duelbench_keys", schema.nested(own), provider="keys.py")
        callers = HydraConfig.instance().cfg
        try:
            searchpath = [word for word in arguments if "hydra.searchpath=" in word]
            for word in (word for word in searchpath if "," in word and "=[" not in word):
                raise BadInput(f"{word}: write several folders as a list, [file://a,file://b].")
            yield Presets(folders, config_name, searchpath)
        except OmegaConfBaseException as error:
            cause = str(error).splitlines()[0]
            raise BadInput(f"{error.full_key}: {cause}. Correct the ${{...}} in it.") from None
        except HydraException as error:
            raise BadInput(str(error)) from None
        finally:
            HydraConfig.instance().cfg = callers


def plain(config: Any, *, resolve: bool = False) -> Any:
    return OmegaConf.to_container(config, resolve=resolve, enum_to_str=True)

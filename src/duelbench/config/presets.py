"""Hydra's composition, over the built-in presets with the user's laid on top."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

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
from duelbench.config.preset_files import GLOBAL_GROUPS, USERS_PROVIDER, PresetFiles
from duelbench.core.installing import cure_by_installing
from duelbench.core.parsers import ALIASES
from duelbench.core.secrecy import shown
from duelbench.errors import BadInput, nearest


class LauncherNeeds(NamedTuple):
    """The library that a launcher imports, and duelbench's extra that installs it."""

    library: str
    extra: str


LAUNCHER_NEEDS = {
    "joblib": LauncherNeeds("joblib", extra="joblib"),
    "submitit_local": LauncherNeeds("submitit", extra="slurm"),
    "submitit_slurm": LauncherNeeds("submitit", extra="slurm"),
}
#: The name of the root config, unless ``--config-name`` gives another.
_ROOT_NAME = "config"
#: Hydra keeps its state in singletons, so only one thread at a time may use it.
_HYDRA_LOCK = threading.RLock()


@dataclass(frozen=True)
class Composed:
    """One composition of presets."""

    #: All but the hydra node, as plain values whose interpolations are not resolved.
    tree: dict[str, Any]
    #: The hydra node, in the same form.
    hydra: dict[str, Any]
    #: Hydra's own config, which resolves interpolations.
    config: DictConfig
    #: Each of ``schema.GROUPS`` has filled its own node, and no other's.
    are_groups_apart: bool

    @property
    def grid(self) -> dict[str, Any]:
        """What its presets sweep."""
        return dict(self.hydra["sweeper"].get("params") or {})


class _NodeKey(NamedTuple):
    """All that decides a group's node, where groups are apart."""

    group: str
    #: The override that chooses the group's preset, or nothing for the default.
    choice: str
    #: Every override that chooses none of ``schema.GROUPS``.
    other_overrides: tuple[str, ...]


class Presets:
    """The presets of one command. It asks Hydra for each composition only once."""

    def __init__(
        self, folders: Sequence[Path], config_name: str | None, searchpath: list[str]
    ) -> None:
        """Lay the user's folders over the built-in one. ``searchpath`` are overrides for Hydra."""
        self._folders = folders
        self._searchpath = searchpath
        self._has_built_in_root = config_name is None
        self.config_name = (config_name or _ROOT_NAME).removesuffix(".yaml").removesuffix(".yml")
        #: Holds ``${now:...}``, so that it is one moment in every config.
        self.clock = OmegaConf.create()
        self.hydra = self._new_hydra()

        self.names_in = functools.cache(self._names_in)
        self.hydra_defaults = functools.cache(self._hydra_defaults)
        self._compose = functools.cache(self._compose_now)
        # From these, compose_quickly puts compositions together.
        self._compositions: dict[tuple[str, ...], Composed] = {}
        self._nodes: dict[_NodeKey, Any] = {}

    def _new_hydra(self) -> Hydra:
        """Start Hydra without ``hydra.initialize``, which fails in a program that uses Hydra."""
        names_the_users_root = not self._has_built_in_root and self.config_name == _ROOT_NAME
        provider = "--config-name" if names_the_users_root else USERS_PROVIDER
        path = create_config_search_path(f"presets://{BUILT_IN}")
        # Hydra itself would put these last, and so let a built-in hide the user's file.
        for folder in reversed(self._folders):
            path.prepend(provider, f"presets://{folder}", SearchPathQuery(provider="main"))
        return Hydra("duelbench", ConfigLoaderImpl(path))

    def _names_in(self, group: str) -> list[str]:
        """Return the names of a group's presets, and none for a name that is no group."""
        if schema.key_of(group):
            return []
        # The user's own root config may extend the search path.
        root = None if self._has_built_in_root else self.config_name
        names = self.hydra.config_loader.get_group_options(
            group, config_name=root, overrides=self._searchpath
        )
        return [name for name in names if not name.startswith(".")]

    def _hydra_defaults(self) -> dict[str, Any]:
        """Return the hydra node as it is without any preset or override."""
        return dict(plain(self.hydra.compose_config(None, [], RunMode.MULTIRUN).hydra))

    def name_meant_by(self, group: str, value: Any) -> str:
        """Return the preset that ``value`` means, in any letter case or by another common name.

        Null means no preset and gives ``null``, except that an accelerator has the preset ``none``.
        """
        names = self.names_in(group)
        if value is None and group != "accelerator":
            return "null"
        written = "none" if value is None else str(value)
        if written in names:
            return written
        by_lower_case = {name.lower(): name for name in names}
        for spelling in (written.lower(), ALIASES.get(written.lower())):
            if spelling in by_lower_case:
                return by_lower_case[spelling]

        advice = nearest(written, names)
        if group == "model":
            as_checkpoint = f"For a Hub id or a folder, write checkpoint={written}."
            advice = as_checkpoint if "/" in written else f"{advice} {as_checkpoint}"
        raise BadInput(f"{group}={written}: there is no such {group}. {advice}")

    def overrides_for(self, groups: Mapping[str, str]) -> dict[str, str]:
        """Return the override that chooses each group's preset, by the group."""
        if self._has_built_in_root:
            in_defaults = [*schema.GROUPS, *GLOBAL_GROUPS]
        else:
            in_defaults = self._compose(*self._searchpath).hydra["runtime"]["choices"]
        overrides = {}
        for group, preset in groups.items():
            if preset != "null":
                prefix = "" if group in in_defaults else "+"
                overrides[group] = f"{prefix}{group}='{preset}'"
        return overrides

    def compose(self, groups: Mapping[str, str], hydra: Sequence[str] = ()) -> Composed:
        """Compose these presets, with these overrides of Hydra's own settings."""
        return self._compose(*self.overrides_for(groups).values(), *hydra)

    def compose_quickly(self, groups: Mapping[str, str], hydra: Sequence[str] = ()) -> Composed:
        """Compose these presets from the nodes of earlier compositions, where that is possible.

        A real composition takes a tenth of a second. The result's ``tree`` is right, but its
        ``config`` may be that of other choices for the groups in ``schema.GROUPS``.
        """
        choices = self.overrides_for(groups)
        other_choices = [choice for group, choice in choices.items() if group not in schema.GROUPS]
        other_overrides = (*other_choices, *hydra)
        keys = [_NodeKey(group, choices.get(group, ""), other_overrides) for group in schema.GROUPS]
        if any(key not in self._nodes for key in keys):
            composed = self._compose(*choices.values(), *hydra)
            if not composed.are_groups_apart:
                return composed
            self._compositions[other_overrides] = composed
            self._nodes |= {key: composed.tree.get(key.group, {}) for key in keys}
        earlier = self._compositions[other_overrides]
        nodes = {key.group: self._nodes[key] for key in keys}
        return replace(earlier, tree=earlier.tree | nodes)

    def _compose_now(self, *overrides: str) -> Composed:
        PresetFiles.ties_groups = False
        config = self._ask_hydra(overrides)
        tree = plain(config)
        hydra = tree.pop("hydra")
        variables = hydra["job"]["env_set"]
        if variables:
            tree["env"] = variables | (tree.get("env") or {})
            OmegaConf.update(config, "env", tree["env"], merge=False, force_add=True)
        # Hydra reads the files of an extended search path itself, so nothing is known of them.
        are_groups_apart = not PresetFiles.ties_groups and not hydra["searchpath"]
        return Composed(tree, hydra, config, are_groups_apart)

    def _ask_hydra(self, overrides: Sequence[str]) -> DictConfig:
        try:
            return self.hydra.compose_config(self.config_name, list(overrides), RunMode.MULTIRUN)
        except RecursionError:
            raise BadInput("a preset lists itself under defaults:. Give it another name.") from None
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            what = " ".join(map(shown, overrides)) or f"--config-name {self.config_name}"
            raise BadInput(f"cannot compose {what}: {_cause_of(error)}") from None
        except KeyError as error:
            raise BadInput(f"hydra.job.env_copy: the environment has no {error}.") from None

    def backend_folder(self, target: str) -> str | None:
        """Return the user's folder that holds the module of this backend's class, if one does."""
        module = target.partition(".")[0]
        for config_dir in self._folders:
            for folder in (config_dir, config_dir / "framework"):
                is_module = (folder / f"{module}.py").is_file()
                if is_module or (folder / module / "__init__.py").is_file():
                    return str(folder)
        return None


def _cause_of(error: Exception) -> str:
    """Return why Hydra could not compose, without its details, or in plainer words."""
    cause = str(error).partition("Config search path:")[0].strip()
    if error.__cause__:
        underlying = str(error.__cause__).partition("\n")[0]
        cause += f" ({underlying})"
    for name, needs in LAUNCHER_NEEDS.items():
        if f"'hydra/launcher/{name}'" in cause:
            return f"{name} is not installed; {cure_by_installing(needs.extra)}"
    cause = cause.partition("\n    full_key:")[0]
    if "Cannot find primary config" in cause:
        return "there is no such file. Name its folder with --config-dir."
    return cause


@contextlib.contextmanager
def open_presets(
    config_dirs: Sequence[str] = (), config_name: str | None = None, arguments: Sequence[str] = ()
) -> Iterator[Presets]:
    """Set Hydra up for one command, and yield its presets.

    Within the block, a faulty interpolation is bad input that names its key. After it, a program
    that uses Hydra itself has its own config back.
    """
    folders = [Path(folder).expanduser().absolute() for folder in config_dirs]
    for folder in folders:
        if not folder.is_dir():
            raise BadInput(f"--config-dir {folder} is no folder. Give the one with presets.")
    with _HYDRA_LOCK:
        version.setbase("1.3")
        Plugins.instance().register(PresetFiles)
        _register_defaults()
        callers_config = HydraConfig.instance().cfg
        try:
            yield Presets(folders, config_name, _searchpath_in(arguments))
        except OmegaConfBaseException as error:
            raise BadInput(
                f"{error.full_key}: {first_line(error)}. Correct the ${{...}} in it."
            ) from None
        except HydraException as error:
            raise BadInput(str(error)) from None
        finally:
            HydraConfig.instance().cfg = callers_config


def _register_defaults() -> None:
    """Give Hydra the defaults of the keys that no group sets, which conf/config.yaml includes."""
    defaults = {
        name: default
        for name, default in schema.DEFAULTS.items()
        if name.partition(".")[0] not in schema.GROUPS
    }
    defaults["seq_len"] = schema.UNSET_SEQ_LEN
    ConfigStore.instance().store("duelbench_keys", schema.nested(defaults), provider="keys.py")


def _searchpath_in(arguments: Sequence[str]) -> list[str]:
    """Return the overrides of ``hydra.searchpath``, which are needed before the others are read."""
    overrides = [argument for argument in arguments if "hydra.searchpath=" in argument]
    for override in overrides:
        if "," in override and "=[" not in override:
            raise BadInput(f"{override}: write several folders as a list, [file://a,file://b].")
    return overrides


def plain(config: Any, *, resolve: bool = False) -> Any:
    """Return one of OmegaConf's nodes as plain dicts and lists."""
    return OmegaConf.to_container(config, resolve=resolve, enum_to_str=True)


def first_line(error: Exception) -> str:
    """Return the first line of an error of Hydra's or OmegaConf's. The rest are its details."""
    return str(error).splitlines()[0]

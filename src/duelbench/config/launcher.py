"""Hydra's launcher settings, as a plain value that a sweep's folder can keep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from duelbench.config.presets import open_presets, plain
from duelbench.errors import BadInput, nearest

_NAMES = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
}
_GROUP, _PREFIX = "hydra/launcher", "hydra.launcher."
#: joblib's other settings tune its own processes, and a job has a process of its own.
_APPLIED = {"basic": (), "joblib": ("n_jobs", "timeout")}
_SUBMITIT_FOLDER = "${hydra.sweep.dir}/.submitit/%j"
#: Settings that only ask for resources. Others, such as ``setup``, can run commands.
_RESOURCES = {
    *("timeout_min", "signal_delay_s", "max_num_timeout", "array_parallelism", "stderr_to_stdout"),
    *("nodes", "tasks_per_node", "cpus_per_task", "cpus_per_gpu", "gpus_per_node", "gpus_per_task"),
    *("gres", "mem_gb", "mem_per_cpu", "mem_per_gpu", "partition", "qos", "account", "constraint"),
    *("exclude", "name", "comment", "additional_parameters.exclusive", "additional_parameters.mem"),
    *("n_jobs", "timeout"),
}


@dataclass(frozen=True)
class Launcher:
    name: str = "basic"
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.name not in _NAMES.values():
            raise BadInput(
                f"{_GROUP}: {self.name} is not supported. {nearest('', _NAMES.values())}"
            )
        for key in ("nodes", "tasks_per_node"):
            if (count := self.options.get(key, 1)) != 1:
                raise BadInput(f"{_PREFIX}{key}={count}: a heat is one task on one node. Use 1.")
        for key, lowest in (("timeout_min", 1), ("array_parallelism", 1), ("n_jobs", -1)):
            value = self.options.get(key, 1)
            if not isinstance(value, int) or not value or value < lowest:
                raise BadInput(f"{_PREFIX}{key}={value} is not valid. Give a whole number from 1.")

    @property
    def is_remote(self) -> bool:
        """Whether jobs run on other machines than the process that submits them."""
        return self.name == "submitit_slurm"

    def choices_of_code(self) -> list[str]:
        """What a stored launcher would have a shell run, in the words of a refusal."""
        options = dict(self.options)
        extra = options.pop("additional_parameters", None) or {}
        options |= {f"additional_parameters.{key}": value for key, value in extra.items()}
        return [
            f"{_PREFIX}{key}: {value!r}"
            for key, value in options.items()
            if value and (key not in _RESOURCES or not str(value).isprintable())
        ]


def launcher_of(config: DictConfig) -> Launcher:
    node = config.hydra.launcher
    written = plain(node)
    if written.get("submitit_folder", _SUBMITIT_FOLDER) != _SUBMITIT_FOLDER:
        raise BadInput(
            f"{_PREFIX}submitit_folder: jobs keep their files in the sweep's folder, where resume "
            "finds them. Set hydra.sweep.dir instead."
        )
    options = plain(node, resolve=True)
    options.pop("submitit_folder", None)
    target = str(options.pop("_target_", None))
    name = _NAMES.get(target.rpartition(".")[2], target)
    if name in _APPLIED:
        defaults = ConfigStore.instance().load(f"{_GROUP}/{name}.yaml").node
        for key in options.keys() - _APPLIED[name]:
            if options[key] != plain(defaults).get(key):
                raise BadInput(f"{_PREFIX}{key} would have no effect under {name}. Leave it out.")
        options = {key: options[key] for key in _APPLIED[name]}
    return Launcher(name, options)


def is_about_launcher(override: str) -> bool:
    return override.lstrip("+").startswith((f"{_GROUP}=", _PREFIX))


def names_launcher(overrides: Sequence[str]) -> bool:
    return any(override.startswith(_GROUP) for override in overrides)


def changed(stored: Launcher, overrides: Sequence[str], config_dirs: Sequence[str]) -> Launcher:
    """A launcher that is named starts afresh. Settings alone go on top of the stored ones."""
    if names_launcher(overrides):
        with open_presets(config_dirs) as presets:
            return launcher_of(presets.compose({}, overrides).config)
    options = OmegaConf.create(stored.options)
    for text in overrides:
        try:
            override = OverridesParser.create().parse_override(text)
            key = override.key_or_group.removeprefix(_PREFIX)
            if (top := key.partition(".")[0]) not in stored.options:
                advice = nearest(top, stored.options) if stored.options else f"Add {_GROUP}=..."
                raise BadInput(
                    f"{text}: the sweep's launcher, {stored.name}, has no {top}. {advice}"
                )
            if override.is_sweep_override():
                raise BadInput(f"{text}: give one value, in quotes if it contains a comma.")
            OmegaConf.update(options, key, override.value())
        except (HydraException, OmegaConfBaseException) as error:
            raise BadInput(f"{text} cannot be read: {str(error).splitlines()[0]}.") from None
    return Launcher(stored.name, plain(options))

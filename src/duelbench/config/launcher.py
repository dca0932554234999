"""Hydra's launcher settings, as a plain value that a sweep's folder can keep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from duelbench.config.presets import first_line, open_presets, plain
from duelbench.errors import BadInput, nearest

_GROUP = "hydra/launcher"
_PREFIX = "hydra.launcher."
#: The launchers that are supported, by the names of their classes in Hydra.
_NAMES_BY_CLASS = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
}
#: The only settings that apply under these launchers. Under the others, all do. joblib's other
#: settings tune its own processes, and a job has a process of its own.
_APPLIED_SETTINGS = {"basic": (), "joblib": ("n_jobs", "timeout")}
#: The lowest value of each setting that counts something. None may be 0, and -1 jobs is one a core.
_LOWEST_COUNTS = {"timeout_min": 1, "array_parallelism": 1, "n_jobs": -1}
_DEFAULT_SUBMITIT_FOLDER = "${hydra.sweep.dir}/.submitit/%j"
#: Settings that only ask for resources. Others, such as ``setup``, can run commands.
_RESOURCES = {
    "timeout_min", "signal_delay_s", "max_num_timeout", "array_parallelism", "stderr_to_stdout",
    "nodes", "tasks_per_node", "cpus_per_task", "cpus_per_gpu", "gpus_per_node", "gpus_per_task",
    "gres", "mem_gb", "mem_per_cpu", "mem_per_gpu", "partition", "qos", "account", "constraint",
    "exclude", "name", "comment", "additional_parameters.exclusive", "additional_parameters.mem",
    "n_jobs", "timeout",
}  # fmt: skip


@dataclass(frozen=True)
class Launcher:
    """A supported launcher, with settings that make sense for a heat."""

    name: str = "basic"
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        supported = sorted(_NAMES_BY_CLASS.values())
        if self.name not in supported:
            raise BadInput(
                f"{_GROUP}: {self.name} is not supported. Choose from: {', '.join(supported)}."
            )
        for key in ("nodes", "tasks_per_node"):
            count = self.options.get(key, 1)
            if count != 1:
                raise BadInput(
                    f"{_PREFIX}{key}={count}: each job is one task on one node, so that the setups "
                    "that it compares share a machine. Use 1."
                )
        for key, lowest in _LOWEST_COUNTS.items():
            count = self.options.get(key, 1)
            if not isinstance(count, int) or count == 0 or count < lowest:
                raise BadInput(f"{_PREFIX}{key}={count} is not valid. Give a whole number from 1.")

    @property
    def is_remote(self) -> bool:
        """Whether jobs run on other machines than the process that submits them."""
        return self.name == "submitit_slurm"

    def choices_of_code(self) -> list[str]:
        """Return the settings that could have a shell run something, in the words of a refusal."""
        settings = dict(self.options)
        additional = settings.pop("additional_parameters", None) or {}
        settings |= {f"additional_parameters.{key}": value for key, value in additional.items()}
        return [
            f"{_PREFIX}{key}: {value!r}"
            for key, value in settings.items()
            if value and _could_run_code(key, value)
        ]


def _could_run_code(key: str, value: Any) -> bool:
    """Return whether a setting could. A line break in any value begins a command in the script."""
    return key not in _RESOURCES or not str(value).isprintable()


def launcher_of(config: DictConfig) -> Launcher:
    """Return the launcher that a composed config chooses."""
    node = config.hydra.launcher
    if plain(node).get("submitit_folder", _DEFAULT_SUBMITIT_FOLDER) != _DEFAULT_SUBMITIT_FOLDER:
        raise BadInput(
            f"{_PREFIX}submitit_folder: jobs keep their files in the sweep's folder, where resume "
            "finds them. Set hydra.sweep.dir instead."
        )
    options = plain(node, resolve=True)
    options.pop("submitit_folder", None)
    target = str(options.pop("_target_", None))
    class_name = target.rpartition(".")[2]
    name = _NAMES_BY_CLASS.get(class_name, target)
    if name in _APPLIED_SETTINGS:
        options = _applied_settings(name, options)
    return Launcher(name, options)


def _applied_settings(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that apply under that launcher, and refuse any other that was changed."""
    applied = _APPLIED_SETTINGS[name]
    defaults = plain(ConfigStore.instance().load(f"{_GROUP}/{name}.yaml").node)
    for key, value in options.items():
        if key not in applied and value != defaults.get(key):
            raise BadInput(f"{_PREFIX}{key} would have no effect under {name}. Leave it out.")
    return {key: options[key] for key in applied}


def is_about_launcher(override: str) -> bool:
    """Return whether the override chooses a launcher, or sets one of its settings."""
    return override.lstrip("+").startswith((f"{_GROUP}=", _PREFIX))


def names_launcher(overrides: Sequence[str]) -> bool:
    """Return whether any of the overrides chooses a launcher."""
    return any(override.startswith(_GROUP) for override in overrides)


def changed(stored: Launcher, overrides: Sequence[str], config_dirs: Sequence[str]) -> Launcher:
    """Return a sweep's stored launcher with these overrides.

    A launcher that is named starts afresh. Settings alone go on top of the stored ones.
    """
    if names_launcher(overrides):
        with open_presets(config_dirs) as presets:
            return launcher_of(presets.compose({}, overrides).config)
    options = OmegaConf.create(stored.options)
    for written in overrides:
        try:
            _apply(written, options, stored)
        except (HydraException, OmegaConfBaseException) as error:
            raise BadInput(f"{written} cannot be read: {first_line(error)}.") from None
    return Launcher(stored.name, plain(options))


def _apply(written: str, options: DictConfig, stored: Launcher) -> None:
    """Set one override in ``options``, if the stored launcher has such a setting."""
    override = OverridesParser.create().parse_override(written)
    key = override.key_or_group.removeprefix(_PREFIX)
    setting = key.partition(".")[0]
    if setting not in stored.options:
        advice = nearest(setting, stored.options) if stored.options else f"Add {_GROUP}=..."
        raise BadInput(
            f"{written}: the sweep's launcher, {stored.name}, has no {setting}. {advice}"
        )
    if override.is_sweep_override():
        raise BadInput(f"{written}: give one value, in quotes if it contains a comma.")
    OmegaConf.update(options, key, override.value())

"""Turn a command line into a plan."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from duelbench.cells import Cell, Plan
from duelbench.config import baseline, grid, paths, schema
from duelbench.config.axes import read_overrides
from duelbench.config.launcher import Launcher, launcher_of
from duelbench.config.presets import Presets, open_presets
from duelbench.config.schema import Flat
from duelbench.errors import BadInput, nearest


@dataclass(frozen=True)
class Planned:
    plan: Plan
    sweep_dir: str
    is_fixed_dir: bool
    note: str  # what was dropped, in one line
    launcher: Launcher


def plan_sweep(arguments: Sequence[str], config_dirs: Sequence[str] = ()) -> Planned:
    with open_presets(config_dirs) as presets:
        overrides = read_overrides(arguments, presets)
        branches = grid.branches(overrides, presets)
        flats = grid.configs(branches)
        _check_one_setting_each(flats)
        locator = Locator(presets)
        cells, note = distinct_cells([(flat, locator.locate(flat)) for flat in flats])
        plan = Plan(
            baseline.ordered(cells, flats[0]["baseline"]),
            schema.settings_of(flats[0]),
            schema.tracking_of(flats[0]),
        )
        first, *others = {id(b.composed.config): b.composed.config for b in branches}.values()
        launcher = launcher_of(first)
        if any(launcher_of(config) != launcher for config in others):
            raise BadInput("the presets differ in hydra/launcher. Run each in a sweep of its own.")
        return Planned(plan, *sweep_dir_of(first, overrides.hydra), note, launcher)


def sweep_dir_of(config: DictConfig, hydra_overrides: Sequence[str]) -> tuple[str, bool]:
    if not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise BadInput("hydra/sweeper: duelbench measures whole grids. Leave it out.")
    names_run_dir = any(written.startswith("hydra.run.dir=") for written in hydra_overrides)
    node = config.hydra.run if names_run_dir else config.hydra.sweep
    try:
        folder = str(node.dir)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise BadInput(f"{error.full_key}: {cause}. Give a plain folder.") from None
    return folder, not OmegaConf.is_interpolation(node, "dir")


class Locator:
    """Makes a config's folders and interpreters absolute, looking at each only once."""

    def __init__(self, presets: Presets) -> None:
        self._presets = presets
        self._source = functools.cache(paths.checkpoint_source)
        self._interpreter = functools.cache(paths.interpreter)
        self._backend_folder = functools.cache(presets.backend_folder)
        self._swept: dict[str | None, int] = {}

    def locate(self, flat: Flat) -> int:
        """Changes ``flat``, and returns the number of its interpreter."""
        if flat["checkpoint"]:
            flat["model.source"] = self._source(flat["checkpoint"])
        if not flat["framework.path"] and "framework._target_" in flat:
            flat["framework.path"] = self._backend_folder(flat["framework._target_"])
        swept = flat["python"] and self._interpreter(flat["python"])
        own = self._own_interpreters(flat).get(flat.get("framework.name", ""))
        flat["python"] = swept or (own and self._interpreter(own))
        return self._swept.setdefault(swept, len(self._swept))

    def _own_interpreters(self, flat: Flat) -> dict[str, str | None]:
        known = {*self._presets.options["framework"], flat.get("framework.name", "")}
        named = {}
        for name, python in flat.get("interpreters", {}).items():
            framework = schema.ALIASES.get(name.lower(), name)
            if framework not in known:
                raise BadInput(f"interpreters.{name}: no such framework. {nearest(name, known)}")
            named[framework] = schema.parse("python", python)
        return named


def distinct_cells(configs: Sequence[tuple[Flat, int]]) -> tuple[list[Cell], str]:
    """The cells that make sense, once each, and a line about the others."""
    cells: dict[str, Cell] = {}
    senseless: dict[str, None] = {}
    duplicates = 0
    for flat, interpreter in configs:
        cell = schema.cell_of(flat, interpreter)
        if cell is None:
            senseless[f"{flat['framework.name']} with {flat['accelerator.name']}"] = None
        elif (kept := cells.setdefault(cell.id, cell)) is not cell:
            _check_same(kept, cell)
            duplicates += 1
    if not cells:
        modes = ", ".join(configs[0][0]["framework.modes"])
        raise BadInput(
            f"nothing is left to measure: {', '.join(senseless)} makes no sense. "
            f"For framework={configs[0][0]['framework.name']}, accelerator is one of: {modes}."
        )
    dropped = [f"{', '.join(senseless)} (no such pairing)"] if senseless else []
    dropped += [f"{duplicates} duplicate cell{'s' * (duplicates > 1)}"] if duplicates else []
    return list(cells.values()), f"Dropped {'; '.join(dropped)}." if dropped else ""


def _check_same(kept: Cell, twin: Cell) -> None:
    """Cells that would be logged alike must not differ, or one would vanish as a duplicate."""
    differences = {
        "interpreters. Sweep them with python=a,b": kept.setup.python != twin.setup.python,
        "backends. Give each framework its own name": kept.setup.framework != twin.setup.framework,
        "models. Give each its own name": kept.workload.model != twin.workload.model,
    }
    for what, differs in differences.items():
        if differs:
            raise BadInput(f"{kept.workload.model.name} on {kept.setup.label} has two {what}.")


def _check_one_setting_each(flats: Sequence[Flat]) -> None:
    for key in filter(schema.is_sweep_wide, schema.KEYS):
        for flat in flats:
            if flat[key] != flats[0][key]:
                raise BadInput(
                    f"{key} is {flats[0][key]} in one preset and {flat[key]} in another, but it "
                    f"holds for the whole sweep. Add {key}=... to the command."
                )

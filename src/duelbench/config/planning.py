"""Turn a command line into a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from omegaconf import DictConfig, OmegaConf

from duelbench.cells import Cell, Plan, races_of
from duelbench.config import baseline, grid, schema
from duelbench.config.launcher import Launcher, launcher_of
from duelbench.config.options import with_own_options
from duelbench.config.overrides import read_overrides
from duelbench.config.paths import Locator
from duelbench.config.presets import open_presets
from duelbench.config.variables import check_variables, without_secrets
from duelbench.declare import Flat, build, params_of
from duelbench.errors import BadInput
from duelbench.keys import KEYS, Tracking
from duelbench.records import is_own_name


@dataclass(frozen=True)
class Planned:
    plan: Plan
    sweep_dir: str
    is_fixed_dir: bool
    launcher: Launcher
    notes: list[str]
    secrets: dict[str, str] = field(repr=False)


def plan_sweep(arguments: Sequence[str], config_dirs: Sequence[str] = ()) -> Planned:
    with open_presets(config_dirs) as presets:
        overrides = read_overrides(arguments, presets)
        branches = grid.branches(overrides, presets)
        flats, secrets = without_secrets(grid.configs(branches))
        _check_one_setting_each(flats)
        locator = Locator(presets)
        cells, notes = distinct_cells([locator.located(flat) for flat in flats])
        _check_across(cells)
        first, *others = {id(b.composed.config): b.composed.config for b in branches}.values()
        if any(launcher_of(config) != launcher_of(first) for config in others):
            raise BadInput("the presets differ in hydra/launcher. Run each in a sweep of its own.")
        return planned(cells, flats[0], first, overrides.hydra, notes, secrets)


def planned(
    cells: Sequence[Cell],
    flat: Flat,
    config: DictConfig,
    typed: Sequence[str],
    notes: list[str],
    secrets: dict[str, str],
) -> Planned:
    """``flat`` gives the settings of the whole sweep, and ``config`` those that are Hydra's."""
    settings = schema.settings_of(flat)
    check_variables(cells, secrets)
    for name in filter(is_own_name, settings.tags):
        raise BadInput(f"mlflow.tags.{name}: duelbench logs {name} itself. Choose another name.")
    notes = notes + [f"env.{name} looks secret, so only its name is stored." for name in secrets]
    cells = [replace(cell, across=settings.across) for cell in cells]
    _check_labels(cells)
    plan = Plan(baseline.ordered(cells, settings.baseline), settings, build(Tracking, flat))
    if not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise BadInput("hydra/sweeper: duelbench measures whole grids. Leave it out.")
    names_run_dir = any(written.startswith("hydra.run.dir=") for written in typed)
    node = config.hydra.run if names_run_dir else config.hydra.sweep
    is_fixed = not OmegaConf.is_interpolation(node, "dir")
    return Planned(plan, str(node.dir), is_fixed, launcher_of(config), notes, secrets)


def distinct_cells(configs: Sequence[tuple[Flat, int]]) -> tuple[list[Cell], list[str]]:
    """The cells that make sense, once each, and a line about the others."""
    found = [(flat, schema.cell_of(flat, interpreter)) for flat, interpreter in configs]
    pairs = (f"{f['framework.name']} with {f['accelerator.name']}" for f, c in found if not c)
    senseless = ", ".join(dict.fromkeys(pairs))
    sensible, dropped = with_own_options([cell for _, cell in found if cell])
    if not sensible:
        modes = ", ".join(configs[0][0]["framework.modes"])
        raise BadInput(
            f"nothing is left to measure: {senseless} makes no sense. "
            f"For framework={configs[0][0]['framework.name']}, accelerator is one of: {modes}."
        )
    cells: dict[str, Cell] = {}
    for cell in sensible:
        if (kept := cells.setdefault(cell.id, cell)) is not cell:
            _check_same(kept, cell)
    dropped += [f"{senseless} (no such pairing)"] if senseless else []
    if duplicates := len(sensible) - len(cells):
        dropped.append(f"{duplicates} duplicate cell{'s' * (duplicates > 1)}")
    return list(cells.values()), [f"Dropped {'; '.join(dropped)}."] if dropped else []


def _check_same(kept: Cell, twin: Cell) -> None:
    """Cells that would be logged alike must not differ, or one would vanish as a duplicate."""
    cures = {
        "python": "interpreters. Sweep them with python=a,b",
        "backend": "backends. Give each framework its own name",
        "backend_path": "backends. Give each framework its own name",
        "source": "models. Give each its own name",
        "checkpoint": "models. Give each its own name",
        "trust_remote_code": "models. Give each its own name",
    }
    ours, theirs = (vars(cell.workload) | vars(cell.setup) for cell in (kept, twin))
    for name, cure in cures.items():
        if ours[name] != theirs[name]:
            raise BadInput(f"{kept.workload.model} on {kept.label} has two {cure}.")


def _check_across(cells: Sequence[Cell]) -> None:
    for name in cells[0].across:
        if all(len({params_of(c.workload)[name] for c in race}) < 2 for race in races_of(cells)):
            raise BadInput(
                f"across={name} has nothing to race. List several values for {name}, and let "
                "their workloads agree in all else, such as weights."
            )


def _check_labels(cells: Sequence[Cell]) -> None:
    """A label names a worker and a folder, which may ignore letter case."""
    seen: dict[tuple[str, str], Cell] = {}
    for cell in cells:
        if seen.setdefault((cell.race_id, cell.label.lower()), cell) is not cell:
            raise BadInput(f"two cells of a race are both {cell.label}. Give each its own name.")


def _check_one_setting_each(flats: Sequence[Flat]) -> None:
    for key in filter(schema.is_sweep_wide, KEYS):
        for flat in flats:
            if flat[key] != flats[0][key]:
                raise BadInput(
                    f"{key} is {flats[0][key]} in one preset and {flat[key]} in another, but it "
                    f"holds for the whole sweep. Add {key}=... to the command."
                )

"""Turn a command line into a plan."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from duelbench.config import baseline, data_keys, grid, hydra_node, module_keys, schema
from duelbench.config.fitting import with_own_dtypes, with_own_options
from duelbench.config.launcher import Launcher, launcher_of
from duelbench.config.lengths import Lengths
from duelbench.config.overrides import read_overrides
from duelbench.config.paths import Locator
from duelbench.config.presets import open_presets
from duelbench.config.variables import check_variables, without_secrets
from duelbench.core.cells import Cell, Plan, races_of
from duelbench.core.declare import Flat, build, params_of
from duelbench.core.keys import KEYS, Measure, Tracking
from duelbench.core.records import is_own_name
from duelbench.core.secrecy import scrubbed
from duelbench.errors import BadInput


@dataclass(frozen=True)
class Planned:
    plan: Plan
    hydra: hydra_node.HydraNode
    launcher: Launcher
    notes: list[str]
    secrets: dict[str, str] = field(repr=False)
    #: Those of ``notes`` that tell of nothing but pairings and options that were dropped.
    dropped: list[str] = field(default_factory=list)


def plan_sweep(
    arguments: Sequence[str],
    config_dirs: Sequence[str] = (),
    config_name: str | None = None,
    arrange: Callable[[list[Cell]], list[Cell]] = list,
) -> Planned:
    """``arrange`` may make other cells of the grid's, before the plan is checked."""
    with open_presets(config_dirs, config_name, arguments) as presets:
        typed = read_overrides(arguments, presets)
        branches = grid.branches(typed, presets)
        compositions = {id(branch.composed.config): branch.composed for branch in branches}.values()
        for composed in compositions:
            hydra_node.check(composed, typed, presets)
        for name in ("launcher", "sweep", "run", "output_subdir"):
            if any(one.hydra[name] != branches[0].composed.hydra[name] for one in compositions):
                raise BadInput(f"the presets differ in hydra.{name}. Give each a sweep of its own.")
        flats, secrets = without_secrets(grid.configs(branches, typed, presets))
        _check_one_setting_each(flats)
        module_keys.check_typed([axis.key for axis in typed.axes], flats)
        locator, lengths = Locator(presets), Lengths(secrets)
        located = lengths.distinct([locator.located(flat) for flat in flats])
        cells, on_dropped, duplicates = distinct_cells(located)
        notes = [*on_dropped, *lengths.notes()]
        dropped = [] if duplicates else on_dropped
        _check_across(cells)
        if any(axis.key == "model.source" for axis in typed.axes) and all(
            cell.workload.config or cell.workload.checkpoint for cell in cells
        ):
            notes.append("model.source is not used: only a preset's weights=pretrained reads it.")
        first = presets.compose(branches[0].groups, typed.hydra)
        if first.hydra["mode"] == "RUN" and len(flats) > 1:
            raise BadInput("hydra.mode=RUN takes one value for each key. Leave it out to sweep.")
        grid.set_values(first, scrubbed(branches[0].first_values))
        hydra = hydra_node.read(first, typed, presets)
        plan = checked_plan(arrange(cells), flats[0], secrets)
        module_keys.check_threshold(plan.cells, plan.settings.measure)
        notes += data_keys.read(plan.cells)
        return Planned(plan, hydra, launcher_of(first.config), notes, secrets, dropped)


def checked_plan(cells: Sequence[Cell], flat: Flat, secrets: Collection[str]) -> Plan:
    """``flat`` gives the settings of the whole sweep."""
    settings = schema.settings_of(flat)
    _check_until(settings.measure)
    check_variables(cells, secrets)
    _check_tags(settings.tags, cells)
    data_keys.check_calibration(cells)
    cells = module_keys.pinned(cells)
    cells = [
        c if c.across == settings.across else replace(c, across=settings.across) for c in cells
    ]
    _check_labels(cells)
    return Plan(baseline.ordered(cells, settings.baseline), settings, build(Tracking, flat))


def distinct_cells(configs: Sequence[tuple[Flat, int]]) -> tuple[list[Cell], list[str], int]:
    """The cells that make sense, once each, and a line about the others."""
    found = [(flat, schema.cell_of(flat, interpreter)) for flat, interpreter in configs]
    pairs = (f"{f['framework.name']} with {f['accelerator.name']}" for f, c in found if not c)
    paired, unpaired = with_own_dtypes([cell for _, cell in found if cell])
    senseless = ", ".join(dict.fromkeys([*pairs, *unpaired]))
    sensible, dropped = with_own_options(paired)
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
    return list(cells.values()), [f"Dropped {'; '.join(dropped)}."] if dropped else [], duplicates


def _check_same(kept: Cell, twin: Cell) -> None:
    """Cells that would be logged alike must not differ, or one would vanish as a duplicate."""
    cures = {
        "python": "interpreters. Sweep them with python=a,b",
        "backend": "backends. Give each framework its own name",
        "backend_path": "backends. Give each framework its own name",
        "source": "models. Give each its own name",
        "checkpoint": "models. Give each its own name",
        "trust_remote_code": "models. Give each its own name",
        "module_dir": "values of module_dir. To race two versions, use git_ref",
    }
    ours, theirs = (vars(cell.workload) | vars(cell.setup) for cell in (kept, twin))
    for name, cure in cures.items():
        if ours[name] != theirs[name]:
            raise BadInput(f"{kept.workload.model} on {kept.label} has two {cure}.")


def _check_across(cells: Sequence[Cell]) -> None:
    for name in cells[0].across:
        if all(
            len({params_of(c.workload).get(name) for c in race}) < 2 for race in races_of(cells)
        ):
            raise BadInput(
                f"across={name} has nothing to race. List several values for {name}, and let "
                "their workloads agree in all else, such as weights."
            )


def _check_until(measure: Measure) -> None:
    """The keys that would decide when timing stops, in its place."""
    if measure.until != "verdict":
        if measure.threshold is not None:
            raise BadInput("measure.threshold needs measure.until=verdict. Add it, or set null.")
        return
    usual = Measure()
    for name in ("samples", "precision", "processes"):
        if (value := getattr(measure, name)) != (default := getattr(usual, name)):
            raise BadInput(
                f"measure.until=verdict decides by itself how long to time, so it does not go with "
                f"measure.{name}={value}. Use measure.until=precision, or "
                f"measure.{name}={'null' if default is None else default}."
            )


def _check_tags(tags: Collection[str], cells: Sequence[Cell]) -> None:
    taken = [(name, "duelbench") for name in tags if is_own_name(name)]
    taken += [
        (name, f"framework={cell.setup.framework}")
        for cell in cells
        for name in cell.setup.offered_options
        if name in tags
    ]
    for name, owner in taken:
        raise BadInput(f"mlflow.tags.{name}: {owner} logs {name} itself. Choose another name.")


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
                one, other = scrubbed([flats[0][key], flat[key]])
                raise BadInput(
                    f"{key} is {one} in one preset and {other} in another, but it "
                    f"holds for the whole sweep. Add {key}=... to the command."
                )

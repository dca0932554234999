"""Turn a command line into a plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from duelbench.config import data_keys, grid, hydra_node, module_keys, schema
from duelbench.config.distinct import distinct_cells
from duelbench.config.launcher import Launcher, launcher_of
from duelbench.config.lengths import Lengths
from duelbench.config.overrides import read_overrides
from duelbench.config.paths import Locator
from duelbench.config.plan_checks import checked_plan
from duelbench.config.presets import open_presets
from duelbench.config.variables import without_secrets
from duelbench.core.cells import Cell, Plan, races_of
from duelbench.core.declare import Flat, params_of
from duelbench.core.keys import KEYS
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


def _check_across(cells: Sequence[Cell]) -> None:
    for name in cells[0].across:
        if all(
            len({params_of(c.workload).get(name) for c in race}) < 2 for race in races_of(cells)
        ):
            raise BadInput(
                f"across={name} has nothing to race. List several values for {name}, and let "
                "their workloads agree in all else, such as weights."
            )


def _check_one_setting_each(flats: Sequence[Flat]) -> None:
    for key in filter(schema.is_sweep_wide, KEYS):
        for flat in flats:
            if flat[key] != flats[0][key]:
                one, other = scrubbed([flats[0][key], flat[key]])
                raise BadInput(
                    f"{key} is {one} in one preset and {other} in another, but it "
                    f"holds for the whole sweep. Add {key}=... to the command."
                )

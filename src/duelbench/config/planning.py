"""Turn a command line into a plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from duelbench.config import data_keys, grid, hydra_node, load_keys, module_keys, schema
from duelbench.config.distinct import distinct_cells
from duelbench.config.launcher import Launcher, launcher_of
from duelbench.config.lengths import Lengths
from duelbench.config.overrides import Overrides, read_overrides
from duelbench.config.paths import Locator
from duelbench.config.plan_checks import checked_plan
from duelbench.config.presets import Composed, Presets, open_presets
from duelbench.config.variables import without_secrets
from duelbench.core.cells import Cell, Plan, races_of
from duelbench.core.declare import Flat, params_of
from duelbench.core.keys import KEYS
from duelbench.core.secrecy import scrubbed
from duelbench.errors import BadInput

#: A sweep has one folder and one launcher, so all its presets must agree in these.
_SWEEP_WIDE_HYDRA_SETTINGS = ("launcher", "sweep", "run", "output_subdir")
_UNUSED_SOURCE_NOTE = "model.source is not used: only a preset's weights=pretrained reads it."


@dataclass(frozen=True)
class Planned:
    """A plan, and all else that is needed to start it."""

    plan: Plan
    hydra: hydra_node.HydraNode
    launcher: Launcher
    #: Sentences for the terminal, on what was dropped and what was read.
    notes: list[str]
    #: The values of the secret variables, which the cells hold by name only.
    secrets: dict[str, str] = field(repr=False)
    #: Those of ``notes`` that tell of nothing but pairings and options that were dropped.
    dropped: list[str] = field(default_factory=list)


def plan_sweep(
    arguments: Sequence[str],
    config_dirs: Sequence[str] = (),
    config_name: str | None = None,
    arrange: Callable[[list[Cell]], list[Cell]] = list,
) -> Planned:
    """Plan the sweep that these overrides describe, or raise ``BadInput``.

    ``arrange`` may make other cells of the grid's, before the plan is checked.
    """
    with open_presets(config_dirs, config_name, arguments) as presets:
        command = read_overrides(arguments, presets)
        branches = grid.branches(command, presets)
        _check_hydra_settings(branches, command, presets)

        flats, secrets = without_secrets(grid.configs(branches, command, presets))
        _check_sweep_wide_keys_agree(flats)
        typed = [axis.key for axis in command.axes]
        module_keys.check_typed_model(typed, flats)

        locator = Locator(presets)
        lengths = Lengths(secrets)
        distinct = distinct_cells(lengths.all_fitted([locator.located(flat) for flat in flats]))
        _check_across(distinct.cells)
        notes = [*distinct.notes, *lengths.notes()]
        if _is_typed_source_unused(command, distinct.cells):
            notes.append(_UNUSED_SOURCE_NOTE)

        first = _compose_first_cell(branches[0], command, presets)
        if first.hydra["mode"] == "RUN" and len(flats) > 1:
            raise BadInput("hydra.mode=RUN takes one value for each key. Leave it out to sweep.")
        hydra = hydra_node.read(first, command, presets)

        settings = load_keys.with_time_for_a_rate(flats[0], distinct.cells, typed)
        plan = checked_plan(arrange(distinct.cells), settings, secrets)
        module_keys.check_threshold(plan.cells, plan.settings.measure)
        notes += data_keys.read(plan.cells)
        return Planned(
            plan=plan,
            hydra=hydra,
            launcher=launcher_of(first.config),
            notes=notes,
            secrets=secrets,
            dropped=[] if distinct.duplicate_count else distinct.notes,
        )


def _compose_first_cell(branch: grid.Branch, command: Overrides, presets: Presets) -> Composed:
    """Return Hydra's config of the first cell, from which its own settings are resolved."""
    composed = presets.compose(branch.groups, command.hydra)
    grid.set_values(composed, scrubbed(branch.first_values))
    return composed


def _check_hydra_settings(
    branches: Sequence[grid.Branch], command: Overrides, presets: Presets
) -> None:
    """Refuse settings of Hydra's that would have no effect, or in which the presets differ."""
    # Many branches share one of Hydra's configs, which needs to be checked only once.
    compositions = {id(branch.composed.config): branch.composed for branch in branches}.values()
    for composed in compositions:
        hydra_node.check(composed, command, presets)
    first = branches[0].composed
    for name in _SWEEP_WIDE_HYDRA_SETTINGS:
        if any(composed.hydra[name] != first.hydra[name] for composed in compositions):
            raise BadInput(f"the presets differ in hydra.{name}. Give each a sweep of its own.")


def _check_sweep_wide_keys_agree(flats: Sequence[Flat]) -> None:
    """Refuse swept presets that give two values to a key that holds for the whole sweep."""
    for key in filter(schema.is_sweep_wide, KEYS):
        for flat in flats:
            if flat[key] != flats[0][key]:
                first_value, other_value = scrubbed([flats[0][key], flat[key]])
                raise BadInput(
                    f"{key} is {first_value} in one preset and {other_value} in another, but it "
                    f"holds for the whole sweep. Add {key}=... to the command."
                )


def _check_across(cells: Sequence[Cell]) -> None:
    """Refuse a value of ``across`` in which the cells of no race differ."""
    for name in cells[0].across:
        values_by_race = (
            {params_of(cell.workload).get(name) for cell in race} for race in races_of(cells)
        )
        if not any(len(values) > 1 for values in values_by_race):
            raise BadInput(
                f"across={name} has nothing to race. List several values for {name}, and let "
                "their workloads agree in all else, such as weights."
            )


def _is_typed_source_unused(command: Overrides, cells: Sequence[Cell]) -> bool:
    """Return whether ``model.source`` was typed, though no cell takes its weights from there."""
    is_typed = any(axis.key == "model.source" for axis in command.axes)
    return is_typed and all(cell.workload.config or cell.workload.checkpoint for cell in cells)

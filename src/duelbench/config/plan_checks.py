"""The checks that a new sweep and a re-run share, on the way from cells to a plan."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from duelbench.config import baseline, data_keys, load_keys, module_keys, schema
from duelbench.config.variables import check_variables
from duelbench.core.cells import Cell, Plan
from duelbench.core.declare import Flat, build
from duelbench.core.keys import Measure, Settings, Tracking
from duelbench.core.records import is_own_name
from duelbench.errors import BadInput

#: These keys of ``measure`` decide when timing stops, which ``until=verdict`` does in their place.
_KEYS_THAT_STOP_TIMING = ("samples", "precision", "processes")


def checked_plan(cells: Sequence[Cell], flat: Flat, secrets: Collection[str]) -> Plan:
    """Return the plan of these cells, with their commits pinned and each baseline first.

    ``flat`` gives the settings of the whole sweep. ``secrets`` are the names of the secret
    variables whose values were given.
    """
    settings = schema.settings_of(flat)
    _check_until(settings.measure)
    load_keys.check_keys(cells, settings)
    _check_profile(cells, settings)
    check_variables(cells, secrets)
    _check_tags(settings.tags, cells)
    data_keys.check_calibration(cells)
    cells = [_with_across(cell, settings.across) for cell in module_keys.pinned(cells)]
    _check_labels(cells)
    return Plan(baseline.ordered(cells, settings.baseline), settings, build(Tracking, flat))


def _with_across(cell: Cell, across: tuple[str, ...]) -> Cell:
    """Return the cell with the sweep's ``across``. A re-run's cells may each bring another."""
    return cell if cell.across == across else replace(cell, across=across)


def _check_until(measure: Measure) -> None:
    """Refuse the keys that do not go with the value of ``measure.until``."""
    if measure.until != "verdict":
        if measure.threshold is not None:
            raise BadInput("measure.threshold needs measure.until=verdict. Add it, or set null.")
        return
    defaults = Measure()
    for name in _KEYS_THAT_STOP_TIMING:
        value = getattr(measure, name)
        default = getattr(defaults, name)
        if value != default:
            reset = schema.as_override(f"measure.{name}", default)
            raise BadInput(
                "measure.until=verdict decides by itself how long to time, so it does not go with "
                f"measure.{name}={value}. Use measure.until=precision, or {reset}."
            )


def _check_profile(cells: Sequence[Cell], settings: Settings) -> None:
    if settings.profile is True and all(cell.setup.device != "cpu" for cell in cells):
        raise BadInput("profile=true covers the CPU only. Leave it out, or add device=cpu.")


def _check_tags(tags: Collection[str], cells: Sequence[Cell]) -> None:
    """Refuse a tag of the user's whose name duelbench logs, or a backend for one of its options."""
    for name in tags:
        if is_own_name(name):
            raise _tag_is_taken(name, "duelbench")
    for cell in cells:
        for name in cell.setup.offered_options:
            if name in tags:
                raise _tag_is_taken(name, f"framework={cell.setup.framework}")


def _tag_is_taken(name: str, owner: str) -> BadInput:
    return BadInput(f"mlflow.tags.{name}: {owner} logs {name} itself. Choose another name.")


def _check_labels(cells: Sequence[Cell]) -> None:
    """Refuse two cells of a race with one label.

    A label names a worker and a folder, and a folder's name may ignore letter case.
    """
    first_with_label: dict[tuple[str, str], Cell] = {}
    for cell in cells:
        first = first_with_label.setdefault((cell.race_id, cell.label.lower()), cell)
        if first is not cell:
            raise BadInput(f"two cells of a race are both {cell.label}. Give each its own name.")

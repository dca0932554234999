"""The checks that a new sweep and a re-run share, on the way from cells to a plan."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from duelbench.config import baseline, data_keys, module_keys, schema
from duelbench.config.variables import check_variables
from duelbench.core.cells import Cell, Plan
from duelbench.core.declare import Flat, build
from duelbench.core.keys import Measure, Tracking
from duelbench.core.records import is_own_name
from duelbench.errors import BadInput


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

"""Plan ``duelbench gate``: every cell once from the merge base, and once from the working tree."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from duelbench.config.planning import Planned, plan_sweep
from duelbench.core import repository
from duelbench.core.cells import Cell
from duelbench.core.keys import WORKING_TREE
from duelbench.core.profiles import IF_SLOWER
from duelbench.errors import BadInput
from duelbench.report.content.provenance import SHORT_COMMIT

#: More than a sweep's, since only a cell near the threshold uses it up.
_MAX_SECONDS = 30
#: With one of these keys, the user has chosen how long to time.
_KEYS_THAT_FIX_TIMING = ("measure.samples", "measure.precision", "measure.processes")
#: The keys that a gate sets itself, each with why the user cannot.
_REFUSED_KEYS = {
    "git_ref": "it races the working tree against its merge base with BASE_REF",
    "measure.threshold": "--fail-slower-than sets it",
}


def plan_gate(
    base: str, arguments: Sequence[str], config_dirs: Sequence[str], threshold: float
) -> Planned:
    """Plan the sweep that holds the working tree against its merge base with the ref ``base``."""
    typed = _values_by_key(arguments)
    for key, why in _REFUSED_KEYS.items():
        if key in typed:
            raise BadInput(f"gate takes no {key}: {why}. Leave it out.")
    profiling = [] if "profile" in typed else [f"profile={IF_SLOWER}"]
    return plan_sweep(
        [*arguments, *_timing_overrides(typed, threshold), *profiling],
        config_dirs,
        arrange=lambda cells: _with_twins(cells, base),
    )


def _values_by_key(overrides: Sequence[str]) -> dict[str, str]:
    """Return the overrides in lower case, without Hydra's prefixes and without quotes."""
    values = {}
    for override in overrides:
        key, _, value = override.lstrip("+~").lower().partition("=")
        values[key] = value.strip("'\" ")
    return values


def _timing_overrides(typed: Mapping[str, str], threshold: float) -> list[str]:
    """Return the overrides that time each cell until it is on one side of the threshold."""
    is_timing_fixed = any(key in typed for key in _KEYS_THAT_FIX_TIMING)
    if is_timing_fixed or typed.get("measure.until") == "precision":
        return []
    defaults = {
        "measure.until": "verdict",
        "measure.threshold": threshold,
        "measure.max_seconds": _MAX_SECONDS,
    }
    return [f"{key}={value}" for key, value in defaults.items() if key not in typed]


def _with_twins(cells: Sequence[Cell], base: str) -> list[Cell]:
    """Return each cell once at the merge base and once in the working tree.

    With two interpreters, the old one runs the old code and the new one the new.
    """
    if not all(cell.workload.module for cell in cells):
        raise BadInput(
            "gate races your own code. Add module=net:build inputs=net:example, for example. "
            "For a Hub model under two environments, use python=old,new and compare."
        )
    folders = {str(cell.workload.module_dir) for cell in cells}
    new_interpreter = max(cell.setup.interpreter for cell in cells)
    if new_interpreter > 1 or len(folders) > 1:
        raise BadInput("gate takes one module_dir, and one python or two: python=OLD,NEW.")
    (folder,) = folders
    old_commit = repository.merge_base(folder, base)
    # A ref that has moved on since is not what runs, so it must not be the name.
    has_moved_on = repository.commit_of(folder, base) != old_commit
    old_ref = old_commit[:SHORT_COMMIT] if has_moved_on else base

    both_sides = []
    for cell in cells:
        if cell.setup.interpreter == 0:
            both_sides.append(_at(cell, old_ref, old_commit))
        if cell.setup.interpreter == new_interpreter:
            both_sides.append(_at(cell, WORKING_TREE, None))
    return both_sides


def _at(cell: Cell, git_ref: str, git_commit: str | None) -> Cell:
    return replace(cell, setup=replace(cell.setup, git_ref=git_ref, git_commit=git_commit))

"""Plan ``duelbench gate``: every cell once from the merge base, and once from the working tree."""

from collections.abc import Sequence
from dataclasses import replace

from duelbench.config.planning import Planned, plan_sweep
from duelbench.core import repository
from duelbench.core.cells import Cell
from duelbench.core.keys import WORKING_TREE
from duelbench.errors import BadInput

#: More than a sweep's, since only a cell near the threshold uses it up.
_SECONDS = 30
_FIXED_TIMING = ("measure.samples", "measure.precision", "measure.processes")
_ITS_OWN = {
    "git_ref": "it races the working tree against its merge base with BASE_REF",
    "measure.threshold": "--fail-slower-than sets it",
}


def plan_gate(
    base: str, arguments: Sequence[str], config_dirs: Sequence[str], threshold: float
) -> Planned:
    words = (word.lstrip("+~").partition("=") for word in arguments)
    typed = {name.lower(): value.strip("'\" ").lower() for name, _, value in words}
    for name in typed.keys() & _ITS_OWN:
        raise BadInput(f"gate takes no {name}: {_ITS_OWN[name]}. Leave it out.")
    is_fixed = typed.keys() & _FIXED_TIMING or typed.get("measure.until") == "precision"
    own = {} if is_fixed else {"until": "verdict", "threshold": threshold, "max_seconds": _SECONDS}
    added = [f"measure.{name}={v}" for name, v in own.items() if f"measure.{name}" not in typed]
    return plan_sweep([*arguments, *added], config_dirs, arrange=lambda c: _both_sides(c, base))


def _both_sides(cells: Sequence[Cell], base: str) -> list[Cell]:
    """With two interpreters, the old one runs the old code and the new one the new."""
    if not all(cell.workload.module for cell in cells):
        raise BadInput(
            "gate races your own code. Add module=net:build inputs=net:example, for example. "
            "For a Hub model under two environments, use python=old,new and compare."
        )
    folders = {str(cell.workload.module_dir) for cell in cells}
    newest = max(cell.setup.interpreter for cell in cells)
    if newest > 1 or len(folders) > 1:
        raise BadInput("gate takes one module_dir, and one python or two: python=OLD,NEW.")
    commit = repository.merge_base(folder := folders.pop(), base)
    # A ref that has moved on since is not what runs, so it must not be the name.
    ref = base if repository.commit_of(folder, base) == commit else commit[:12]
    sides = ((0, ref, commit), (newest, WORKING_TREE, None))
    return [
        replace(cell, setup=replace(cell.setup, git_ref=git_ref, git_commit=git_commit))
        for cell in cells
        for interpreter, git_ref, git_commit in sides
        if cell.setup.interpreter == interpreter
    ]

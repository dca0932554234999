"""Keep the cells of a grid that make sense, once each."""

from collections.abc import Sequence

from duelbench.config.cell_builder import cell_of
from duelbench.config.fitting import with_own_dtypes, with_own_options
from duelbench.core.cells import Cell
from duelbench.core.declare import Flat
from duelbench.errors import BadInput


def distinct_cells(configs: Sequence[tuple[Flat, int]]) -> tuple[list[Cell], list[str], int]:
    """The cells that make sense, once each, and a line about the others."""
    found = [(flat, cell_of(flat, interpreter)) for flat, interpreter in configs]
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

"""Keep the cells of a grid that make sense, once each."""

from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.config.cell_builder import cell_of
from duelbench.config.fitting import with_declared_dtypes, with_declared_options
from duelbench.config.paths import LocatedConfig
from duelbench.core.cells import Cell
from duelbench.core.wording import singular_or_plural
from duelbench.errors import BadInput

#: The fields that are in no id, and what two values of each are, with the cure.
_FIELDS_OUTSIDE_THE_ID = {
    "python": "interpreters. Sweep them with python=a,b",
    "backend": "backends. Give each framework its own name",
    "backend_path": "backends. Give each framework its own name",
    "source": "models. Give each its own name",
    "checkpoint": "models. Give each its own name",
    "trust_remote_code": "models. Give each its own name",
    "module_dir": "values of module_dir. To race two versions, use git_ref",
}


@dataclass(frozen=True)
class DistinctCells:
    """A grid's cells, and what was dropped from it."""

    cells: list[Cell]
    #: Phrases on the options and pairings that make no sense.
    senseless: list[str]
    duplicate_count: int

    @property
    def notes(self) -> list[str]:
        """One note on all that was dropped, or none if nothing was."""
        phrases = list(self.senseless)
        if self.duplicate_count:
            cells = singular_or_plural("cell", self.duplicate_count)
            phrases.append(f"{self.duplicate_count} duplicate {cells}")
        return [f"Dropped {'; '.join(phrases)}."] if phrases else []


def distinct_cells(configs: Sequence[LocatedConfig]) -> DistinctCells:
    """Build the configs' cells, and drop those that make no sense or repeat another."""
    cells: list[Cell] = []
    lacking_accelerators: list[str] = []
    for flat, interpreter in configs:
        cell = cell_of(flat, interpreter)
        if cell:
            cells.append(cell)
        else:
            lacking_accelerators.append(f"{flat['framework.name']} with {flat['accelerator.name']}")
    cells, lacking_dtypes = with_declared_dtypes(cells)
    cells, lacking_options = with_declared_options(cells)

    pairings = ", ".join(dict.fromkeys([*lacking_accelerators, *lacking_dtypes]))
    if not cells:
        first = configs[0].flat
        raise BadInput(
            f"nothing is left to measure: {pairings} makes no sense. "
            f"For framework={first['framework.name']}, accelerator is one of: "
            f"{', '.join(first['framework.modes'])}."
        )
    senseless = list(lacking_options)
    if pairings:
        senseless.append(f"{pairings} (no such pairing)")
    distinct = _without_duplicates(cells)
    return DistinctCells(distinct, senseless, duplicate_count=len(cells) - len(distinct))


def _without_duplicates(cells: Sequence[Cell]) -> list[Cell]:
    by_id: dict[str, Cell] = {}
    for cell in cells:
        if cell.id in by_id:
            _check_same(by_id[cell.id], cell)
        else:
            by_id[cell.id] = cell
    return list(by_id.values())


def _check_same(kept: Cell, duplicate: Cell) -> None:
    """Refuse two cells that have one id and yet differ, since one of them would vanish."""
    kept_values = vars(kept.workload) | vars(kept.setup)
    duplicate_values = vars(duplicate.workload) | vars(duplicate.setup)
    for name, what_and_cure in _FIELDS_OUTSIDE_THE_ID.items():
        if kept_values[name] != duplicate_values[name]:
            raise BadInput(f"{kept.workload.model} on {kept.label} has two {what_and_cure}.")

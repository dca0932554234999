"""The HTML report's map of winners, which has a tile for each shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from duelbench.core.cells import grouped
from duelbench.core.results import Result
from duelbench.report.content import quality, stored_text
from duelbench.report.content.outcome import Outcome, outcomes_of
from duelbench.report.content.sections import Section, Shape


class FailedCells(NamedTuple):
    """The cells of one shape that failed alike."""

    summary: str  # which cells, and their status
    reason: str


@dataclass(frozen=True, kw_only=True)
class Tile:
    shape: Shape
    has_finished_cells: bool
    failures: list[FailedCells]
    # The rest is set only if the leader of the race has this shape. Across shapes, few do.
    leader: str = ""
    mark: str = ""
    is_won: bool = False
    is_unopposed: bool = False
    doubts: Sequence[str] = ()


def rows_of(section: Section) -> list[list[Tile]]:
    """Return a row of tiles for each batch size, or a single row if there is only one length."""
    outcomes = outcomes_of(section.results)
    tiles = []
    for shape, row in section.grid.items():
        cells = list(row.values())
        tiles.append(_tile_of(shape, cells, outcomes[cells[0].race]))
    if len({shape.seq_len for shape in section.grid}) == 1:
        return [tiles]
    return list(grouped(tiles, lambda tile: tile.shape.batch).values())


def _tile_of(shape: Shape, cells: Sequence[Result], outcome: Outcome) -> Tile:
    leader = outcome.leader
    if leader is None or not any(cell is leader for cell in cells):
        has_finished_cells = any(cell.timing for cell in cells)
        return Tile(shape=shape, has_finished_cells=has_finished_cells, failures=_failures(cells))
    return Tile(
        shape=shape,
        has_finished_cells=True,
        failures=_failures(cells),
        leader=leader.series,
        mark=quality.mark_of(leader),
        is_won=outcome.is_won,
        is_unopposed=outcome.is_unopposed,
        doubts=outcome.doubts,
    )


def _failures(cells: Sequence[Result]) -> list[FailedCells]:
    failed = [cell for cell in cells if not cell.timing]
    groups = grouped(failed, lambda cell: (cell.status, stored_text.reason_of(cell)))
    failures = []
    for (status, reason), alike in groups.items():
        names = ", ".join(cell.series for cell in alike)
        summary = status if len(alike) == len(cells) else f"{names}: {status}"
        failures.append(FailedCells(summary, reason))
    return failures

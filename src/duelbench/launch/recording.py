"""Measure races into a sweep's folder, as the driver and a job both do."""

import contextlib
from collections.abc import Generator, Mapping, Sequence

from duelbench.analysis import results_of
from duelbench.cells import Cell, Race
from duelbench.launch.sameness import SameEquipment
from duelbench.measure.measuring import Observer, measure
from duelbench.measure.pool import Pool
from duelbench.results import Progress
from duelbench.store import progress
from duelbench.store.cellfiles import Saved
from duelbench.store.folder import Sweep


class Recorder(Observer):
    def __init__(self, sweep: Sweep, same: SameEquipment) -> None:
        self.sweep, self._same = sweep, same

    def record(
        self, races: Sequence[Race], begun: Mapping[str, Progress], pool: Pool | None = None
    ) -> Generator[list[Saved], None, None]:
        sweep, settings = self.sweep, self.sweep.plan.settings
        cells = (cell for race in races for cell in race)
        measured = measure(cells, settings, self, sweep.scratch, begun, pool)
        with contextlib.closing(measured):
            for race in measured:
                saved = sweep.save(race, results_of(race, settings))
                progress.clear(sweep.folder_of(tuple(one.cell for one in race)))
                yield saved

    def loaded(self, cell: Cell, facts: Mapping[str, str]) -> None:
        self._same.check_loaded(cell, facts)

    def progressed(self, so_far: Progress) -> None:
        race, settings = tuple(one.cell for one in so_far.measurements), self.sweep.plan.settings
        results = results_of(so_far.measurements, settings)
        progress.save(self.sweep.folder_of(race), so_far, results, settings)

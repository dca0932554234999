"""Measure races into a sweep's folder, as the driver and a job both do."""

import contextlib
from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import replace

from duelbench.core.cells import Cell, Race
from duelbench.core.declare import as_text
from duelbench.core.repository import State, state_of
from duelbench.core.results import Measurement, Progress
from duelbench.measure.measuring import Observer, measure
from duelbench.measure.workers.pool import Pool
from duelbench.stats.analysis import results_of
from duelbench.store.folder import progress
from duelbench.store.folder.cellfiles import Saved
from duelbench.store.folder.sweep_folder import Sweep
from duelbench.sweep.environment_check import SameEquipment


class Recorder(Observer):
    def __init__(self, sweep: Sweep, same: SameEquipment) -> None:
        self.sweep, self._same = sweep, same

    def record(
        self, races: Sequence[Race], begun: Mapping[str, Progress], pool: Pool | None = None
    ) -> Generator[list[Saved], None, None]:
        sweep, settings = self.sweep, self.sweep.plan.settings
        cells = [cell for race in races for cell in race]
        # Before anything runs, since the user may go on working.
        folders = {cell.workload.module_dir for cell in cells}
        states = {folder: state_of(folder or ".") for folder in folders}
        measured = measure(cells, settings, self, sweep.scratch, begun, pool)
        with contextlib.closing(measured):
            for found in measured:
                race = [_with_commit(one, states, settings.tags) for one in found]
                saved = sweep.save(race, results_of(race, settings))
                progress.clear(sweep.folder_of(tuple(one.cell for one in race)))
                yield saved

    def loaded(self, cell: Cell, facts: Mapping[str, str]) -> None:
        self._same.check_loaded(cell, facts)

    def progressed(self, so_far: Progress) -> None:
        race, settings = tuple(one.cell for one in so_far.measurements), self.sweep.plan.settings
        results = results_of(so_far.measurements, settings)
        progress.save(self.sweep.folder_of(race), so_far, results, settings)


def _with_commit(
    found: Measurement, states: Mapping[str | None, State | None], taken: Collection[str]
) -> Measurement:
    """``states`` are by ``module_dir``. A user's own tag of one of these names stands."""
    pinned = found.cell.setup.git_commit
    state = State(pinned, False) if pinned else states[found.cell.workload.module_dir]
    tags = {"git_commit": state.commit, "git_dirty": as_text(state.is_dirty)} if state else {}
    return replace(found, facts={**found.facts, **{n: tags[n] for n in tags if n not in taken}})

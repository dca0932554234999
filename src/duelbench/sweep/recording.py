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
    """Saves each race when it is finished, and its progress after each earlier set of processes."""

    def __init__(self, sweep: Sweep, same: SameEquipment) -> None:
        self.sweep = sweep
        self._same = same

    def record(
        self, races: Sequence[Race], begun: Mapping[str, Progress], pool: Pool | None = None
    ) -> Generator[list[Saved], None, None]:
        """Measure the races, and yield each once it is saved. See ``measure`` for the arguments."""
        settings = self.sweep.plan.settings
        cells = [cell for race in races for cell in race]
        # Git is asked before anything runs, since the user may go on working.
        module_dirs = {cell.workload.module_dir for cell in cells}
        git_states = {folder: state_of(folder or ".") for folder in module_dirs}
        measured_races = measure(cells, settings, self, self.sweep.scratch, begun, pool)
        with contextlib.closing(measured_races):
            for measurements in measured_races:
                tagged = [_with_commit(each, git_states, settings.tags) for each in measurements]
                saved = self.sweep.save(tagged, results_of(tagged, settings))
                progress.clear(self.sweep.folder_of(_race_of(tagged)))
                yield saved

    def loaded(self, cell: Cell, facts: Mapping[str, str]) -> None:
        self._same.check_loaded(cell, facts)

    def progressed(self, so_far: Progress) -> None:
        settings = self.sweep.plan.settings
        race_folder = self.sweep.folder_of(_race_of(so_far.measurements))
        progress.save(race_folder, so_far, results_of(so_far.measurements, settings), settings)


def _race_of(measurements: Sequence[Measurement]) -> Race:
    return tuple(measurement.cell for measurement in measurements)


def _with_commit(
    measurement: Measurement,
    git_states: Mapping[str | None, State | None],
    users_tags: Collection[str],
) -> Measurement:
    """Return the measurement with the tags ``git_commit`` and ``git_dirty``, in a repository.

    ``git_states`` are by ``module_dir``. A user's own tag of one of these names stands.
    """
    cell = measurement.cell
    pinned_commit = cell.setup.git_commit
    state = State(pinned_commit, False) if pinned_commit else git_states[cell.workload.module_dir]
    if not state:
        return measurement
    tags = {"git_commit": state.commit, "git_dirty": as_text(state.is_dirty)}
    free_tags = {name: value for name, value in tags.items() if name not in users_tags}
    return replace(measurement, facts={**measurement.facts, **free_tags})

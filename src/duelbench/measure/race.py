"""Run one race in one set of processes: screen its cells, check their outputs, and time them."""

from duelbench.core.cells import Cell
from duelbench.core.keys import Settings
from duelbench.measure import admission, groups, roofline
from duelbench.measure.checks import screening
from duelbench.measure.feeding import feed_for
from duelbench.measure.race_set import RaceSet
from duelbench.measure.race_state import RaceState
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import State


def run_set(state: RaceState, pool: Pool, process: int, settings: Settings) -> None:
    """Add one set of processes' samples to ``state``, with whatever else that set finds."""
    profile = settings.profile if process == settings.measure.processes - 1 else False
    race_set = RaceSet(state, pool, process, settings.measure, state.start_clock(), profile)
    if state.race[0].workload.rate:  # whose preprocessing would look like an earlier shape's leak
        pool.retire()
    pool.start(cell for cell in state.cells_left if not pool[cell].opened)
    for cell in state.cells_left:
        race_set.attempt(cell, _screen)
    _finish_imports(race_set)
    for cell in state.cells_left:
        if cell.workload.id not in state.feeds:
            race_set.attempt(cell, _make_inputs)
        if cell.workload.id in state.feeds:
            admission.find_reference(race_set, cell.computation)
    groups.race_in_groups(race_set)
    if profile is True:
        roofline.add_rooflines(race_set)


def _screen(race_set: RaceSet, cell: Cell) -> None:
    pool = race_set.pool
    worker = pool[cell]
    pool.checkouts.make(cell)
    screening.screen(cell, worker.opened or worker.open(), pool.limits.memory_bytes)


def _finish_imports(race_set: RaceSet) -> None:
    """Wait for the workers' imports, since none may go on while another's loading is timed."""
    cells = race_set.state.cells_left
    race_set.pool.start(cells)
    for cell in cells:
        if race_set.pool[cell].state is State.IMPORTING:
            race_set.attempt(cell, _open)


def _open(race_set: RaceSet, cell: Cell) -> None:
    race_set.pool[cell].open()


def _make_inputs(race_set: RaceSet, cell: Cell) -> None:
    state = race_set.state
    opened = race_set.pool[cell].opened
    assert opened is not None
    try:
        state.feeds[cell.workload.id] = feed_for(cell, opened, state.race, race_set.pool)
    except Failure:
        if cell.workload.module:  # a gate holds this against the new side, which makes the inputs
            state.update(cell, facts={**state[cell].facts, "failed_in": "inputs"})
        raise

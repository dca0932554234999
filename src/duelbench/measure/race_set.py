"""One race in one set of processes: what its steps share, and what happens when one fails."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from duelbench.core.cells import Cell
from duelbench.core.keys import Measure
from duelbench.measure.feeding import Feed
from duelbench.measure.race_state import RaceState
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure


class Setback(Exception):
    """A cell could not go on, so the step that it was part of has to begin again."""

    def __init__(self, cell: Cell, is_crowded: bool) -> None:
        self.cell = cell
        #: The cell has not failed yet, and may go on with fewer other processes in memory.
        self.is_crowded = is_crowded


@dataclass(frozen=True)
class RaceSet:
    """It keeps nothing itself: findings go to the race's state, and workers belong to the pool."""

    state: RaceState
    pool: Pool
    #: Which of the ``measure.processes`` sets this is, from 0.
    process: int
    measure: Measure
    #: The reading of ``time.perf_counter`` from which the samples' start times count.
    clock_origin_s: float
    #: The value of the key ``profile`` in the last set of processes, and false before that.
    profile: bool | str = False

    def feed_of(self, cell: Cell) -> Feed:
        return self.state.feeds[cell.workload.id]

    @contextlib.contextmanager
    def guarding(self, cell: Cell) -> Iterator[None]:
        """Turn the cell's ``Failure`` into a ``Setback``.

        The failure is recorded, unless the other processes in memory may have caused it.
        """
        try:
            yield
        except Failure as failure:
            is_crowded = failure.may_fit_alone and self.pool.holds_more_than([cell])
            if not is_crowded:
                self._record_failure(cell, failure)
            raise Setback(cell, is_crowded) from None

    def _record_failure(self, cell: Cell, failure: Failure) -> None:
        worker = self.pool[cell]
        if worker.loaded and not self.state[cell].facts:
            self.state.update(cell, facts=worker.loaded["facts"])
        worker.give_up(failure)
        self.state.fail(cell, failure, self.process)

    def attempt(self, cell: Cell, step: Callable[["RaceSet", Cell], object]) -> None:
        """Take a step for one cell, or record its failure.

        If other processes may be to blame, they are all ended, and the cell tries again alone.
        """
        while not self.state.has_failed(cell):
            try:
                with self.guarding(cell):
                    step(self, cell)
                return
            except Setback as setback:
                if setback.is_crowded:
                    self.pool.end()

"""Export, quantise and compile for several cells side by side, so that a race finds caches warm.

Nothing is timed here, and each worker retires once it is prepared.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from duelbench.core.cells import Cell
from duelbench.measure.checks import screening
from duelbench.measure.feeding import Feed
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import Worker


class Built(NamedTuple):
    """How one cell's build ended."""

    cell: Cell
    seconds: float
    failure: Failure | None


def build(cells: Sequence[Cell], feed: Feed, pool: Pool, lanes: int) -> list[Built]:
    """Build up to ``lanes`` cells at a time, and return their outcomes in the same order."""
    waiting = list(cells)
    running: set[Future[Built]] = set()
    outcomes: dict[str, Built] = {}

    with side_by_side(pool, lanes) as threads:
        while waiting or running:
            while waiting and len(running) < lanes:
                cell = waiting.pop(0)
                if failure := screening.declared_failure(cell):
                    outcomes[cell.id] = Built(cell, 0.0, failure)
                else:
                    pool[cell].start()
                    running.add(threads.submit(_build_one, cell, pool[cell], feed))
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                built = future.result()
                outcomes[built.cell.id] = built
    return [outcomes[cell.id] for cell in cells]


@contextlib.contextmanager
def side_by_side(pool: Pool, lanes: int) -> Iterator[ThreadPoolExecutor]:
    """Give threads that wait for workers. If the block is interrupted, those are cut off.

    Start each worker in the calling thread, since the kernel ends it with the one that began it.
    """
    with ThreadPoolExecutor(lanes) as threads:
        try:
            yield threads
        except BaseException:
            pool.limits.deadline.ready_by = 0
            raise


def _build_one(cell: Cell, worker: Worker, feed: Feed) -> Built:
    started_s = time.monotonic()
    own_failure = None
    try:
        worker.prepare(feed.timed, feed.checked, feed.calibration)
        worker.retire()
    except Failure as failure:
        # A failure that the other lanes may have caused gets its chance in the race.
        if not failure.may_fit_alone:
            own_failure = failure
    return Built(cell, time.monotonic() - started_s, own_failure)

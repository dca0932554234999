"""Export, quantise and compile for several cells side by side, so that a race finds caches warm.

Nothing is timed here, and each worker retires once it is prepared.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from duelbench.core.cells import Cell
from duelbench.measure.feeding import Feed
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import Worker


class Built(NamedTuple):
    cell: Cell
    seconds: float
    failure: Failure | None


def build(
    cells: Sequence[Cell],
    feed: Feed,
    pool: Pool,
    lanes: int,
    is_worth_starting: Callable[[Cell], bool],
    on_built: Callable[[Built], None],
) -> list[Built]:
    """In the order of ``cells``, less those that were not started."""
    waiting, running = list(cells), set[Future[Built]]()
    done: dict[str, Built] = {}
    with ThreadPoolExecutor(lanes) as threads:
        try:
            while waiting or running:
                while waiting and len(running) < lanes:
                    if is_worth_starting(cell := waiting.pop(0)):
                        # From here, since the kernel ends a worker with the thread that began it.
                        pool[cell].start()
                        running.add(threads.submit(_built, cell, pool[cell], feed))
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                for built in (future.result() for future in finished):
                    done[built.cell.id] = built
                    on_built(built)
        except BaseException:
            pool.limits.deadline.ready_by = 0  # or the threads would be waited for
            raise
    return [done[cell.id] for cell in cells if cell.id in done]


def _built(cell: Cell, worker: Worker, feed: Feed) -> Built:
    started, failure = time.monotonic(), None
    try:
        worker.prepare(feed.timed, feed.checked, feed.calibration)
        worker.retire()
    except Failure as error:
        # What the other lanes may have caused gets its chance in the race.
        failure = None if error.may_fit_alone else error
    return Built(cell, time.monotonic() - started, failure)

"""``measure``: from cells to their samples."""

import contextlib
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from duelbench.core.abilities import declaration_of
from duelbench.core.cells import Cell, Heat, Race, grouped, heats_of
from duelbench.core.declare import keys_of
from duelbench.core.keys import Model, Settings
from duelbench.core.results import Measurement, Progress
from duelbench.measure.activities import Activities, Activity
from duelbench.measure.host import lock, machine
from duelbench.measure.race import Round
from duelbench.measure.scoreboard import Scoreboard
from duelbench.measure.scratch import guarded_folder, remove_abandoned
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Limits
from duelbench.protocol.cache import Cache, usual_home


class Observer:
    """Is told what happens, between timings and under the lock. It may raise to stop the work."""

    def waiting(self, device: str, lock_file: Path) -> None:
        """Another sweep is timing on that device."""

    def importing(self) -> None:
        """The first workers import their frameworks, which takes seconds and is not timed."""

    def loaded(self, cell: Cell, facts: Mapping[str, str]) -> None:
        """A worker has its model."""

    def starting(self, race: Race, process: int) -> None:
        """A set of processes begins this race."""

    def working(self, activities: Sequence[Activity]) -> None:
        """These are waited for. Told many times a second, from any thread, also during timing."""

    def progressed(self, so_far: Progress) -> None:
        """A set of processes, but not the last, is through with a race."""


def measure(
    cells: Iterable[Cell],
    settings: Settings,
    observer: Observer | None = None,
    scratch: Path | None = None,
    begun: Mapping[str, Progress] | None = None,
    pool: Pool | None = None,
) -> Generator[list[Measurement], None, None]:
    """Yield each race's measurements as soon as they are whole.

    Nothing is timed while the caller handles them. To stop early, close the generator, which ends
    the workers. They keep temporary files under ``scratch``, or else in the system's place.
    A race whose id is in ``begun`` goes on from what an observer was told of it. A ``pool`` from
    ``open_pool`` spares calls on one model the imports; each call still gets fresh workers.
    Whoever lends one holds the devices' locks.
    """
    observer = observer or Observer()
    for heat in heats_of(cells):
        devices = [] if pool else lock.devices_of(cell.setup for race in heat for cell in race)
        with lock.holding(devices, settings.lock_dir, observer.waiting):
            for races in _sharing_workers(heat):
                own = (
                    contextlib.nullcontext(pool) if pool else open_pool(settings, observer, scratch)
                )
                with own as workers:
                    limit, so_far = workers.limits.memory_bytes, begun or {}
                    boards = [Scoreboard(r, limit, so_far.get(r[0].race_id)) for r in races]
                    yield from _measure_races(boards, settings, observer, workers)
                if any(declaration_of(c.setup).is_exported for race in races for c in race):
                    _cache(settings).trim()  # a worker had to spare the graphs that were in use


@contextlib.contextmanager
def open_pool(settings: Settings, observer: Observer, scratch: Path | None) -> Iterator[Pool]:
    if (
        scratch is None
    ):  # A sweep's own may be shared with other machines, and ``resume`` clears it.
        remove_abandoned(Path(tempfile.gettempdir()))
    with guarded_folder(scratch) as folder:
        pool = Pool(_limits(settings, observer), folder, observer.loaded, _cache(settings))
        with contextlib.closing(pool):
            yield pool


def _cache(settings: Settings) -> Cache:
    return Cache(settings.cache_dir or usual_home(), settings.cache_limit)


def _measure_races(
    boards: list[Scoreboard], settings: Settings, observer: Observer, pool: Pool
) -> Generator[list[Measurement], None, None]:
    for process in range(min(board.sets_done for board in boards), settings.measure.processes):
        due = [board for board in boards if board.sets_done == process]
        pool.next_set()
        pool.start(due[0].standing(due[0].race))
        observer.importing()
        while due:
            board = due.pop(0)
            observer.starting(board.race, process)
            Round(board, pool, process, settings.measure).run()
            board.sets_done += 1
            if settings.measure.isolate:
                pool.retire()
            if board.sets_done < settings.measure.processes:
                observer.progressed(board.progress())
            else:
                boards.remove(board)  # or its samples and logs would stay until the heat ends
                yield board.close()


def _sharing_workers(heat: Heat) -> list[list[Race]]:
    """Smallest shape first, so that what one leaves in memory is little beside the next."""

    def models(race: Race) -> frozenset[str]:
        names = [key.attribute for key in keys_of(Model)]
        return frozenset(repr([getattr(cell.workload, name) for name in names]) for cell in race)

    def size(race: Race) -> tuple[int, int]:
        return max((cell.workload.tokens, cell.workload.seq_len or 0) for cell in race)

    return [sorted(races, key=size) for races in grouped(heat, models).values()]


def _limits(settings: Settings, observer: Observer) -> Limits:
    available = machine.available_bytes()
    headroom = machine.headroom_bytes(available)
    return Limits(
        timeout_s=settings.measure.timeout,
        memory_bytes=settings.memory_limit or available - headroom,
        reserve_bytes=headroom // 2,
        activities=Activities(observer.working),
    )

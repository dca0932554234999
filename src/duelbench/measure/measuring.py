"""``measure``: from cells to their samples."""

import contextlib
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path

from duelbench.cells import Cell, Heat, Race, grouped, heats_of
from duelbench.declare import keys_of
from duelbench.frameworks import declaration_of
from duelbench.keys import Model, Settings
from duelbench.measure import lock, machine
from duelbench.measure.pool import Pool, temporary_folder
from duelbench.measure.process import Limits
from duelbench.measure.race import Round
from duelbench.measure.scoreboard import Scoreboard
from duelbench.results import Measurement, Progress
from duelbench.worker.cache import Cache, usual_home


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

    def progressed(self, so_far: Progress) -> None:
        """A set of processes, but not the last, is through with a race."""


def measure(
    cells: Iterable[Cell],
    settings: Settings,
    observer: Observer | None = None,
    scratch: Path | None = None,
    begun: Mapping[str, Progress] | None = None,
) -> Generator[list[Measurement], None, None]:
    """Yield each race's measurements as soon as they are whole.

    Nothing is timed while the caller handles them. To stop early, close the generator, which ends
    the workers. They keep temporary files under ``scratch``, or else in the system's place.
    A race whose id is in ``begun`` goes on from what an observer was told of it.
    """
    observer = observer or Observer()
    for heat in heats_of(cells):
        devices = lock.devices_of(cell.setup for race in heat for cell in race)
        with lock.holding(devices, settings.lock_dir, observer.waiting):
            limits = _limits(settings)
            for races in _sharing_workers(heat):
                boards = [
                    Scoreboard(race, limits.memory_bytes, (begun or {}).get(race[0].race_id))
                    for race in races
                ]
                with temporary_folder(scratch) as folder:
                    yield from _measure_races(boards, settings, limits, observer, Path(folder))


def _measure_races(
    boards: list[Scoreboard], settings: Settings, limits: Limits, observer: Observer, folder: Path
) -> Generator[list[Measurement], None, None]:
    setups = [cell.setup for board in boards for cell in board.race]
    cache = Cache(settings.cache_dir or usual_home(), settings.cache_limit)
    first = min(board.sets_done for board in boards)
    with contextlib.closing(Pool(limits, folder, observer.loaded, cache)) as pool:
        for process in range(first, settings.measure.processes):
            due = [board for board in boards if board.sets_done == process]
            pool.next_set()
            pool.start(due[0].race)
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
    if any(declaration_of(setup).is_exported for setup in setups):
        cache.trim()  # a worker had to spare the graphs that were in use


def _sharing_workers(heat: Heat) -> list[list[Race]]:
    """Smallest shape first, so that what one leaves in memory is little beside the next."""

    def models(race: Race) -> frozenset[str]:
        names = [key.attribute for key in keys_of(Model)]
        return frozenset(repr([getattr(cell.workload, name) for name in names]) for cell in race)

    def size(race: Race) -> tuple[int, int]:
        return max((cell.workload.tokens, cell.workload.seq_len or 0) for cell in race)

    return [sorted(races, key=size) for races in grouped(heat, models).values()]


def _limits(settings: Settings) -> Limits:
    available = machine.available_bytes()
    headroom = machine.headroom_bytes(available)
    return Limits(
        timeout_s=settings.measure.timeout,
        memory_bytes=settings.memory_limit or available - headroom,
        reserve_bytes=headroom // 2,
    )

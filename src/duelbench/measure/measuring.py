"""``measure``: from cells to their samples."""

import contextlib
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from duelbench.core.abilities import declaration_of
from duelbench.core.cells import Cell, Heat, Race, grouped, heats_of
from duelbench.core.declare import keys_of
from duelbench.core.keys import Model, Settings, Setup
from duelbench.core.results import Measurement, Progress
from duelbench.measure.activities import Activities, Activity
from duelbench.measure.checks import screening
from duelbench.measure.host import lock, machine
from duelbench.measure.race import run_set
from duelbench.measure.race_state import RaceState
from duelbench.measure.scratch import guarded_folder, remove_abandoned
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Limits
from duelbench.protocol.cache import Cache, usual_home


class Observer:
    """Is told what happens, between timings and under the lock. It may raise to stop the work."""

    def waiting(self, device: str, lock_file: Path) -> None:
        """Hear that another sweep is timing on that device."""

    def importing(self) -> None:
        """Hear that the first workers import their frameworks, which takes untimed seconds."""

    def loaded(self, cell: Cell, facts: Mapping[str, str]) -> None:
        """Hear that a worker has its model."""

    def starting(self, race: Race, process: int) -> None:
        """Hear that a set of processes begins this race."""

    def working(self, activities: Sequence[Activity]) -> None:
        """Hear what is waited for: many times a second, from any thread, also during timing."""

    def progressed(self, so_far: Progress) -> None:
        """Hear that a set of processes, but not the last, is through with a race."""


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
    begun = begun or {}
    for heat in heats_of(cells):
        devices = [] if pool else lock.devices_of(_setups_that_run(heat))
        with lock.holding(devices, settings.lock_dir, observer.waiting):
            for races in _races_by_model(heat):
                if pool:
                    yield from _measure_races(races, begun, settings, observer, pool)
                else:
                    with open_pool(settings, observer, scratch) as new_pool:
                        yield from _measure_races(races, begun, settings, observer, new_pool)
                if any(declaration_of(setup).is_exported for setup in _setups_that_run(races)):
                    _cache_of(settings).trim()  # a worker had to spare the graphs that were in use


@contextlib.contextmanager
def open_pool(settings: Settings, observer: Observer, scratch: Path | None) -> Iterator[Pool]:
    """Give an empty pool, and afterwards end its workers and remove their temporary files."""
    # A sweep's own scratch folder may be shared with other machines, and ``resume`` clears it.
    if scratch is None:
        remove_abandoned(Path(tempfile.gettempdir()))
    with guarded_folder(scratch) as folder:
        pool = Pool(_limits_of(settings, observer), folder, observer.loaded, _cache_of(settings))
        with contextlib.closing(pool):
            yield pool


def _measure_races(
    races: Sequence[Race],
    begun: Mapping[str, Progress],
    settings: Settings,
    observer: Observer,
    pool: Pool,
) -> Generator[list[Measurement], None, None]:
    """Take each set of processes through all the races, and yield each race after its last."""
    limit_bytes = pool.limits.memory_bytes
    unfinished = [RaceState(race, limit_bytes, begun.get(race[0].race_id)) for race in races]
    first_set = min(state.sets_done for state in unfinished)
    for process in range(first_set, settings.measure.processes):
        due = [state for state in unfinished if state.sets_done == process]
        pool.next_set()
        pool.start(due[0].cells_left)
        observer.importing()
        while due:
            state = due.pop(0)
            observer.starting(state.race, process)
            run_set(state, pool, process, settings)
            state.sets_done += 1
            if settings.measure.isolate:
                pool.retire()
            if state.sets_done < settings.measure.processes:
                observer.progressed(state.progress())
            else:
                unfinished.remove(state)  # or its samples and logs would stay until the heat ends
                yield state.close()


def _setups_that_run(races: Iterable[Race]) -> list[Setup]:
    """Return the setups of the cells that may get a worker."""
    return [cell.setup for race in races for cell in race if not screening.declared_failure(cell)]


def _races_by_model(heat: Heat) -> list[list[Race]]:
    """Group the races that can share their workers, since they have the same models.

    Each group has its smallest shape first, so that what one leaves in memory is little beside
    the next.
    """

    def models_of(race: Race) -> frozenset[str]:
        names = [key.attribute for key in keys_of(Model)]
        return frozenset(repr([getattr(cell.workload, name) for name in names]) for cell in race)

    def size_of(race: Race) -> tuple[int, int]:
        return max((cell.workload.tokens, cell.workload.seq_len or 0) for cell in race)

    return [sorted(races, key=size_of) for races in grouped(heat, models_of).values()]


def _cache_of(settings: Settings) -> Cache:
    return Cache(settings.cache_dir or usual_home(), settings.cache_limit)


def _limits_of(settings: Settings, observer: Observer) -> Limits:
    available_bytes = machine.available_bytes()
    headroom_bytes = machine.headroom_bytes(available_bytes)
    return Limits(
        timeout_s=settings.measure.timeout,
        memory_bytes=settings.memory_limit or available_bytes - headroom_bytes,
        reserve_bytes=headroom_bytes // 2,
        activities=Activities(observer.working),
    )

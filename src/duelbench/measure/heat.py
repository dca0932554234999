"""Measure a heat, and hand over each workload's results as soon as they are whole."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from duelbench.cells import Heat, Rivals, Settings, Setup, grouped
from duelbench.measure import lock, machine
from duelbench.measure.contest import Contest
from duelbench.measure.pool import Pool
from duelbench.measure.process import Limits
from duelbench.measure.summary import results_of
from duelbench.results import Result


@dataclass(frozen=True)
class Listener:
    """Called between timings and under the lock, so its work disturbs no sweep. It may raise."""

    finished: Callable[[list[Result]], None]
    say: Callable[[str], None] = print
    starting: Callable[[Rivals, int], None] = lambda rivals, process: None
    #: Called while the first workers import their frameworks, which nothing times.
    meanwhile: Callable[[], object] = lambda: None
    loaded: Callable[[Setup, dict[str, str]], None] = lambda setup, facts: None


def measure_heat(heat: Heat, settings: Settings, scratch: Path, listener: Listener) -> None:
    setups = [cell.setup for rivals in heat for cell in rivals]
    measure = settings.measure
    with lock.holding(lock.devices_of(setups), settings.lock_dir, listener.say):
        limits = _limits(settings)
        for workloads in _sharing_weights(heat):
            contests = [Contest(rivals, measure) for rivals in workloads]
            for process in range(measure.processes):
                pool = Pool(
                    limits, scratch, lambda setup, reply: listener.loaded(setup, reply["facts"])
                )
                try:
                    pool.start(workloads[0])
                    listener.meanwhile()
                    for rivals, contest in zip(workloads, list(contests), strict=True):
                        listener.starting(rivals, process)
                        contest.run(pool, process)
                        if measure.isolate:
                            pool.end()
                        if process == measure.processes - 1:
                            listener.finished(results_of(contests.pop(0), limits.memory_bytes))
                finally:
                    pool.close()


def _sharing_weights(heat: Heat) -> list[list[Rivals]]:
    """Smallest shape first, so that what one leaves in memory is little beside the next."""
    groups = grouped(heat, lambda rivals: (rivals[0].workload.weights, rivals[0].workload.seed))
    return [sorted(workloads, key=_size) for workloads in groups.values()]


def _size(rivals: Rivals) -> tuple[int, int]:
    workload = rivals[0].workload
    return workload.tokens, workload.seq_len


def _limits(settings: Settings) -> Limits:
    available = machine.available_bytes()
    headroom = machine.headroom_bytes(available)
    return Limits(
        timeout_s=settings.measure.timeout,
        memory_bytes=settings.memory_limit or available - headroom,
        reserve_bytes=headroom // 2,
    )

"""Tell whether other programs, or a hypervisor, used our cores during a race."""

import time

from duelbench.measure.host import machine
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Process

#: Other load is tolerated up to this share of our cores, and always up to this many cores.
_TOLERATED_SHARE = 0.1
_ALWAYS_TOLERATED_CORES = 0.2
#: The kernel counts CPU time in hundredths of a second, so a short race's count is rough.
_COUNTING_ERROR_S = 0.1


class LoadWatch:
    """A stopwatch for the CPU time of all but the pool's workers. It adds up its stretches."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._processes: list[Process] = []
        self._wall_s = 0.0
        #: What others have used of each of ``machine.shared_cpu()``.
        self._others_cpu_s = [0.0 for _ in machine.shared_cpu()]
        self._started_s = 0.0
        self._others_cpu_at_start_s: list[float] = []

    def start(self) -> None:
        """Begin a stretch with the workers that are alive now. None may end before ``stop``."""
        self._processes = [worker.process for worker in self._pool.alive() if worker.process]
        self._started_s = time.monotonic()
        self._others_cpu_at_start_s = self._read_others_cpu_s()

    def stop(self) -> None:
        self._wall_s += time.monotonic() - self._started_s
        readings = zip(
            self._others_cpu_s, self._others_cpu_at_start_s, self._read_others_cpu_s(), strict=False
        )
        self._others_cpu_s = [so_far + now - at_start for so_far, at_start, now in readings]

    def _read_others_cpu_s(self) -> list[float]:
        workers_s = sum(process.cpu_s() for process in self._processes)
        return [shared.used_s - workers_s for shared in machine.shared_cpu()]

    def saw_other_load(self) -> bool:
        """Return whether others used notably more than the cores that we have to spare."""
        tolerated_cores = max(_ALWAYS_TOLERATED_CORES, _TOLERATED_SHARE * machine.usable_cores())
        return any(
            used_s > (shared.spare_cores + tolerated_cores) * self._wall_s + _COUNTING_ERROR_S
            for used_s, shared in zip(self._others_cpu_s, machine.shared_cpu(), strict=False)
        )

"""What this process may use of the machine: its affinity, its cgroups and its Slurm job."""

import functools
import math
import os
import platform
import socket
from pathlib import Path
from typing import NamedTuple

import psutil

from duelbench.protocol import processor

_CGROUPS = Path("/sys/fs/cgroup")
#: Version 1 of cgroups writes "no limit" as a number above this.
_NO_LIMIT_BYTES = 2**60
_MIB = 2**20
#: What is left free for the rest of the machine: one part in so many, and at least so much.
_HEADROOM_PARTS = 20
_LEAST_HEADROOM_BYTES = 256 * 10**6
#: The kinds of a core's time in which it is not free for a worker. A hypervisor takes ``steal``.
_BUSY_TIMES = ("user", "nice", "system", "irq", "softirq", "steal")

#: This process's living workers. Searching for children takes too long to do between calls.
workers: set[psutil.Process] = set()


class SharedCpu(NamedTuple):
    """CPU time that workers share with other programs."""

    used_s: float  # by anyone, so far
    spare_cores: float  # that others can use without taking any from the workers


def _read(path: Path) -> str:
    """Return a file's text, or "" if this system has no such file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _counter(text: str, name: str) -> int:
    """Return a counter from lines of the form ``name value``, or 0 if it is not among them."""
    for line in text.splitlines():
        words = line.split()
        if words and words[0] == name:
            return int(words[1])
    return 0


def cgroup_folders(controller: str, membership: str, root: Path = _CGROUPS) -> list[Path]:
    """Return the folders of our cgroup and of those above it, any of which may set the limit.

    ``membership`` is the text of ``/proc/self/cgroup``, of version 1 or 2.
    """
    folders = []
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        is_version_2 = not controllers
        if is_version_2 or controller in controllers.split(","):
            cgroup = Path(path.lstrip("/"))
            folders += [root / controllers / level for level in (cgroup, *cgroup.parents)]
    return folders


@functools.cache
def _own_cgroups(controller: str) -> list[Path]:
    return cgroup_folders(controller, _read(Path("/proc/self/cgroup")))


def cpu_quota(folders: list[Path]) -> float:
    """Return the tightest quota of these cgroups in cores, or infinity if they have none."""
    quotas = [math.inf]
    for folder in folders:
        in_version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        quota, _, period = (_read(folder / "cpu.max") or in_version_1).partition(" ")
        if quota.isdigit() and period.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas)


def memory_left(folders: list[Path]) -> float:
    """Return the bytes left under these cgroups' tightest limit, or infinity if they have none.

    Cached files do not count as used, since the kernel drops them first.
    """
    left_bytes = [math.inf]
    for folder in folders:
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        if limit.isdigit() and int(limit) < _NO_LIMIT_BYTES:
            used = _read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes")
            left_bytes.append(int(limit) - int(used or 0) + _cached_bytes(folder))
    return min(left_bytes)


def _cached_bytes(folder: Path) -> int:
    """Return the size of a cgroup's cached files. Version 1 calls that with its children total."""
    counters = _read(folder / "memory.stat")
    return sum(
        _counter(counters, f"total_{name}") or _counter(counters, name)
        for name in ("inactive_file", "active_file")
    )


def allowed_cpus() -> list[int]:
    """Return the numbers of the CPUs in this process's affinity."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """Return how many cores the affinity, any quota and any Slurm job let a worker use.

    No framework reads a quota, and threads beyond it are throttled.
    """
    cores = min(
        len(allowed_cpus()),
        cpu_quota(_own_cgroups("cpu")),
        _granted_by_slurm("CPUS_ON_NODE"),
        _granted_by_slurm("CPUS_PER_TASK"),
    )
    return max(1, int(cores))


def physical_cores(root: Path = Path("/sys/devices/system/cpu")) -> int:
    """Return how many usable cores there are if two hyper-threads of one core count once."""
    siblings = {_read(root / f"cpu{cpu}/topology/thread_siblings_list") for cpu in allowed_cpus()}
    is_topology_known = "" not in siblings
    count = len(siblings) if is_topology_known else psutil.cpu_count(logical=False)
    return min(count or usable_cores(), usable_cores())


def _granted_by_slurm(resource: str) -> float:
    """Return how much of it this job has, or infinity. A memory of 0 means all there is.

    Slurm does not always enforce what it grants.
    """
    text = os.environ.get(f"SLURM_{resource}", "")
    return int(text) if text.isdigit() and int(text) else math.inf


def _bytes_left_in_slurm_job() -> float:
    by_cpus_mib = _granted_by_slurm("MEM_PER_CPU") * _granted_by_slurm("CPUS_ON_NODE")
    granted_mib = min(_granted_by_slurm("MEM_PER_NODE"), by_cpus_mib)
    if granted_mib == math.inf:
        return math.inf
    # A copy, since other threads start and end workers meanwhile.
    processes = (psutil.Process(), *workers.copy())
    return granted_mib * _MIB - sum(map(resident_bytes, processes))


def resident_bytes(process: psutil.Process) -> int:
    """Return the process's resident memory, or 0 if it is gone."""
    try:
        return int(process.memory_info().rss)
    except psutil.Error:
        return 0


def available_bytes() -> int:
    """Return the memory that the machine, our cgroups and any Slurm job all still have."""
    left_bytes = min(
        psutil.virtual_memory().available,
        memory_left(_own_cgroups("memory")),
        _bytes_left_in_slurm_job(),
    )
    return int(max(left_bytes, 0))


def headroom_bytes(available: int) -> int:
    """Return how much of it stays free, so that the machine stays usable. That is at most half."""
    return min(max(available // _HEADROOM_PARTS, _LEAST_HEADROOM_BYTES), available // 2)


def oom_kills() -> int:
    """Return how many processes the kernel has killed for memory since it started."""
    return _counter(_read(Path("/proc/vmstat")), "oom_kill")


def busy_s() -> float:
    """Return the CPU time spent on the cores that we may use, with what a hypervisor took."""
    all_cores = psutil.cpu_times(percpu=True)
    allowed = [all_cores[cpu] for cpu in allowed_cpus() if cpu < len(all_cores)]
    return float(sum(getattr(core, kind, 0.0) for core in allowed for kind in _BUSY_TIMES))


def quota_used_s(folders: list[Path]) -> float:
    """Return the CPU time that all processes of the cgroup with the tightest quota have used."""
    tightest = min(folders, key=lambda folder: cpu_quota([folder]))
    version_1_ns = _read(tightest / "cpuacct.usage")
    if version_1_ns.isdigit():
        return int(version_1_ns) / 1e9
    return _counter(_read(tightest / "cpu.stat"), "usage_usec") / 1e6


def shared_cpu() -> list[SharedCpu]:
    """Return what workers share with other programs: the allowed cores, and any quota.

    Under a quota or a Slurm grant, other programs may use the rest of the machine freely.
    """
    shared = [SharedCpu(busy_s(), float(len(allowed_cpus()) - usable_cores()))]
    cgroups = _own_cgroups("cpu")
    quota = cpu_quota(cgroups)
    if quota < math.inf:
        shared.append(SharedCpu(quota_used_s(cgroups), max(quota - usable_cores(), 0)))
    return shared


@functools.cache
def facts() -> dict[str, str]:
    """Return the tags that describe this machine."""
    return {
        **processor.tags_of_this_machine(),
        "hardware.cores": str(usable_cores()),
        "hardware.physical_cores": str(physical_cores()),
        "hardware.memory_gb": str(round(psutil.virtual_memory().total / 10**9)),
        "os": f"{platform.system()} {platform.release()}",
        "host": socket.gethostname(),
    }

"""What this process may use of the machine: its affinity, its cgroups and its Slurm job."""

import functools
import math
import os
import platform
import socket
from pathlib import Path

import psutil

from duelbench.measure.host import processor

_CGROUPS = Path("/sys/fs/cgroup")
_MB = 10**6

#: This process's living workers. Searching for children takes too long to do between calls.
workers: set[psutil.Process] = set()


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _counter(text: str, name: str) -> int:
    rows = (line.split() for line in text.splitlines())
    return next((int(row[1]) for row in rows if row and row[0] == name), 0)


def cgroup_folders(controller: str, membership: str, root: Path = _CGROUPS) -> list[Path]:
    """Our cgroup and those above it, in version 1 and 2; any of them may set the limit."""
    folders = []
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            folders += [root / controllers / part for part in (own, *own.parents)]
    return folders


@functools.cache
def _own_cgroups(controller: str) -> list[Path]:
    return cgroup_folders(controller, _read(Path("/proc/self/cgroup")))


def cpu_quota(folders: list[Path]) -> float:
    quotas = [math.inf]
    for folder in folders:
        old = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        quota, _, period = (_read(folder / "cpu.max") or old).partition(" ")
        if quota.isdigit() and period.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas)


def memory_left(folders: list[Path]) -> float:
    """Under the tightest limit. Cached files do not count, since the kernel drops them first."""
    left = [math.inf]
    for folder in folders:
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        if limit.isdigit() and int(limit) < 2**60:
            used = _read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes")
            stat = _read(folder / "memory.stat")
            cached = sum(
                _counter(stat, f"total_{name}") or _counter(stat, name)
                for name in ("inactive_file", "active_file")
            )
            left.append(int(limit) - int(used or 0) + cached)
    return min(left)


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """Neither framework reads a quota, and threads beyond it are throttled."""
    granted = (_granted("CPUS_ON_NODE"), _granted("CPUS_PER_TASK"))
    return max(1, int(min(len(allowed_cpus()), cpu_quota(_own_cgroups("cpu")), *granted)))


def physical_cores(root: Path = Path("/sys/devices/system/cpu")) -> int:
    """Among the usable ones. Two hyper-threads of one core count once."""
    siblings = {_read(root / f"cpu{n}/topology/thread_siblings_list") for n in allowed_cpus()}
    count = psutil.cpu_count(logical=False) if "" in siblings else len(siblings)
    return min(count or usable_cores(), usable_cores())


def _granted(what: str) -> float:
    """By Slurm, which does not always enforce it. A memory of 0 means all there is."""
    text = os.environ.get(f"SLURM_{what}", "")
    return int(text) if text.isdigit() and int(text) else math.inf


def _left_in_job() -> float:
    granted_mib = min(_granted("MEM_PER_NODE"), _granted("MEM_PER_CPU") * _granted("CPUS_ON_NODE"))
    if granted_mib == math.inf:
        return math.inf
    return granted_mib * 2**20 - sum(map(resident_bytes, (psutil.Process(), *workers.copy())))


def resident_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:
        return 0


def available_bytes() -> int:
    in_cgroups = memory_left(_own_cgroups("memory"))
    return int(max(min(psutil.virtual_memory().available, in_cgroups, _left_in_job()), 0))


def headroom_bytes(available: int) -> int:
    """What stays free, so that the machine stays usable."""
    return min(max(available // 20, 256 * _MB), available // 2)


def oom_kills() -> int:
    """How many processes the kernel has killed for memory since it started."""
    return _counter(_read(Path("/proc/vmstat")), "oom_kill")


def busy_s() -> float:
    """CPU time spent on the cores that we may use, with what a hypervisor took from them."""
    cores = psutil.cpu_times(percpu=True)
    kinds = ("user", "nice", "system", "irq", "softirq", "steal")
    ours = [cores[index] for index in allowed_cpus() if index < len(cores)]
    return float(sum(getattr(core, kind, 0.0) for core in ours for kind in kinds))


def quota_used_s(folders: list[Path]) -> float:
    """CPU time charged to the cgroup with the tightest quota, by whichever of its processes."""
    folder = min(folders, key=lambda one: cpu_quota([one]))
    in_version_1 = _read(folder / "cpuacct.usage")
    microseconds = _counter(_read(folder / "cpu.stat"), "usage_usec")
    return int(in_version_1) / 1e9 if in_version_1.isdigit() else microseconds / 1e6


def shared_cpu() -> list[tuple[float, float]]:
    """What workers share with other programs: the seconds used of it, and the cores to spare.

    Under a quota or a Slurm grant, other programs may use the rest of the machine freely.
    """
    shares = [(busy_s(), float(len(allowed_cpus()) - usable_cores()))]
    if (quota := cpu_quota(folders := _own_cgroups("cpu"))) < math.inf:
        shares.append((quota_used_s(folders), max(quota - usable_cores(), 0)))
    return shares


@functools.cache
def facts() -> dict[str, str]:
    return {
        **processor.tags_of(_read(Path("/proc/cpuinfo"))),
        "hardware.cores": str(usable_cores()),
        "hardware.physical_cores": str(physical_cores()),
        "hardware.memory_gb": str(round(psutil.virtual_memory().total / 10**9)),
        "os": f"{platform.system()} {platform.release()}",
        "host": socket.gethostname(),
    }

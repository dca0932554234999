"""Which cores each of several instances gets. Only Linux lets a process choose its cores."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

CPU_FOLDERS = Path("/sys/devices/system/cpu")


class Cpu(NamedTuple):
    """One core as the system counts them, where each hyper-thread is one."""

    number: int
    physical_core: str  # the same for sibling threads
    node: str  # the same for the cores that are near the same memory


def described_cpus(numbers: Iterable[int], root: Path = CPU_FOLDERS) -> list[Cpu]:
    """Look the cores up. One that the system does not describe has no sibling, and no node."""
    cpus = []
    for number in sorted(numbers):
        folder = root / f"cpu{number}"
        siblings = folder / "topology/thread_siblings_list"
        physical_core = siblings.read_text() if siblings.exists() else str(number)
        node = "".join(link.name for link in folder.glob("node[0-9]*"))
        cpus.append(Cpu(number, physical_core, node))
    return cpus


def place_instances(cpus: Sequence[Cpu], instances: int, threads: int) -> list[list[int]]:
    """Return the numbers of each instance's own cores, or raise ``ValueError`` if too few exist.

    Each instance stays within one node if it can. Beyond that, each thread gets a physical core to
    itself, or else each instance gets whole ones, or else instances share them.
    """
    if instances * threads > len(cpus):
        raise ValueError(
            f"{instances} instances need {instances * threads} cores, and {len(cpus)} are usable"
        )
    by_core: dict[str, list[Cpu]] = {}
    for cpu in cpus:
        by_core.setdefault(cpu.physical_core, []).append(cpu)
    whole_cores = list(by_core.values())
    first_siblings = [siblings[:1] for siblings in whole_cores]
    if threads == 1:  # no core gets a second instance before each has one
        singles = first_siblings + [[cpu] for siblings in whole_cores for cpu in siblings[1:]]
    else:
        singles = [[cpu] for siblings in whole_cores for cpu in siblings]

    for units in (first_siblings, whole_cores, singles):
        if shares := shares_of(units, instances, threads, may_span_nodes=False):
            return shares
    for units in (first_siblings, whole_cores):
        if shares := shares_of(units, instances, threads, may_span_nodes=True):
            return shares
    return shares_of(singles, instances, threads, may_span_nodes=True)


def shares_of(
    units: Sequence[list[Cpu]], instances: int, threads: int, may_span_nodes: bool
) -> list[list[int]]:
    """Deal out units of cores, which are never split. Return an empty list if they run out.

    Each instance begins in the node with the most cores left, so that all nodes' memory is used.
    """
    left_by_node: dict[str, list[list[Cpu]]] = {}
    for unit in units:
        left_by_node.setdefault(unit[0].node, []).append(unit)
    shares = []
    for _ in range(instances):
        roomiest_first = sorted(left_by_node.values(), key=lambda left: -sum(map(len, left)))
        share: list[int] = []
        for left in roomiest_first if may_span_nodes else roomiest_first[:1]:
            while left and len(share) < threads:
                share += [cpu.number for cpu in left.pop(0)]
        if len(share) < threads:
            return []
        shares.append(sorted(share[:threads]))
    return shares


def cores_of_instances(instances: int, threads: int) -> list[list[int]]:
    """Place the instances on the cores that this process may use."""
    if not hasattr(os, "sched_getaffinity"):
        raise ValueError("only Linux can give each instance cores of its own")
    return place_instances(described_cpus(os.sched_getaffinity(0)), instances, threads)

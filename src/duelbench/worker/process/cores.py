"""The cores that this process runs on. Only Linux tells them.

A thread stays where it last ran, and the cores of a shared machine differ for seconds at a time.
Two workers on different cores would keep that difference for turn after turn.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Sequence

from duelbench.portable.placing import described_cpus


def current() -> int | None:
    """Return the number of the core that this thread is on, or None outside Linux."""
    return int(_libc().sched_getcpu()) if sys.platform == "linux" else None


def move_to(core: int | None) -> None:
    """Move this thread to a core, without pinning it there.

    It stays where it is if it may not use that core, or would leave the node of its memory.
    """
    if core is None:
        return
    current_core = current()
    if current_core is None or current_core == core:
        return
    allowed = os.sched_getaffinity(0)
    if core in allowed and _node_of(core) == _node_of(current_core):
        with contextlib.suppress(OSError):  # a sandbox may forbid it
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)


def hold_to(own_cores: Sequence[int]) -> None:
    """Pin every thread of this process to these cores, and so also those that it starts later."""
    for thread in _threads():
        with contextlib.suppress(ProcessLookupError):  # it has ended meanwhile
            os.sched_setaffinity(thread, own_cores)


def check_held_to(own_cores: Sequence[int]) -> None:
    """Raise if a library has let any thread of this process onto other cores."""
    for thread in _threads():
        with contextlib.suppress(ProcessLookupError):
            if others := os.sched_getaffinity(thread) - set(own_cores):
                raise RuntimeError(
                    f"a thread was let onto core {min(others)}, which is not its instance's own; "
                    "unset any variable that names cores, such as GOMP_CPU_AFFINITY"
                )


def _threads() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/task")]


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@functools.cache
def _node_of(core: int) -> str:
    """Return the name of a core's memory node, which is empty if Linux tells none."""
    return described_cpus([core])[0].node

"""The core that this process's main thread runs on. Only Linux tells it.

A thread stays where it last ran, and the cores of a shared machine differ for seconds at a time.
Two workers on different cores would keep that difference for turn after turn.
"""

import contextlib
import ctypes
import functools
import os
import sys
from pathlib import Path


def current() -> int | None:
    return int(_libc().sched_getcpu()) if sys.platform == "linux" else None


def move_to(core: int | None) -> None:
    """Without pinning it there. A thread that may not go, or would leave its memory, stays."""
    if core is None or (here := current()) in (None, core):
        return
    allowed = os.sched_getaffinity(0)
    if core in allowed and _node_of(core) == _node_of(here):
        with contextlib.suppress(OSError):  # a sandbox may forbid it
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@functools.cache
def _node_of(core: int) -> list[str]:
    return [link.name for link in Path(f"/sys/devices/system/cpu/cpu{core}").glob("node*")]

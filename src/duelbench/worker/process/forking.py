"""Fresh workers from a parent that has done nothing but import their libraries.

The parent lends its pipes to one child at a time, waits for it, and then tells how it ended.
"""

import ctypes
import gc
import json
import mmap
import os
import sys
import threading
from pathlib import Path
from typing import TextIO

import numpy as np

from duelbench.core.inputs import Array
from duelbench.protocol.boot import die_with
from duelbench.protocol.job import Job
from duelbench.worker.backend import Backend

_PAGE_TABLE = Path("/proc/self/pagemap")


def is_safe(kind: type[Backend], job: Job) -> bool:
    """Neither threads nor CUDA survive a fork, and code that we do not know may start either."""
    return (
        bool(vars(kind).get("can_fork"))
        and job.device == "cpu"
        and not job.trust_remote_code
        and sys.platform == "linux"
        and threading.active_count() == 1
        and os.access(_PAGE_TABLE, os.R_OK)
    )


def fork(replies: TextIO) -> bool:
    """True in the child. In the parent it is false, and comes only once the child is gone."""
    gc.freeze()  # a collection in the child would copy every page that holds an object
    parent, pages = os.getpid(), _resident_pages_of_files()
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        # On a line of its own, even if the child died in the middle of one.
        replies.write(f"\n{json.dumps({'exited': code})}\n")
        replies.flush()
        return False
    os.setpgid(0, 0)
    die_with(parent)
    _touch(pages)
    return True


def _resident_pages_of_files() -> Array:
    """A child starts without them, so its peak would lack up to 500 MB of libraries."""
    pages = []
    with _PAGE_TABLE.open("rb", buffering=0) as table:
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, rights, _, _, inode, *_ = line.split()
            if rights.startswith(b"r") and int(inode):
                first, end = (int(address, 16) // mmap.PAGESIZE for address in span.split(b"-"))
                entries = os.pread(table.fileno(), 8 * (end - first), 8 * first)
                is_present = np.frombuffer(entries, np.int64) < 0  # the highest bit
                pages.append(first + np.flatnonzero(is_present))
    return np.concatenate(pages) * mmap.PAGESIZE


def _touch(addresses: Array) -> None:
    start, size = int(addresses.min()), int(np.ptp(addresses)) + 1
    memory = memoryview((ctypes.c_ubyte * size).from_address(start))
    np.frombuffer(memory, np.uint8)[addresses - start].sum()

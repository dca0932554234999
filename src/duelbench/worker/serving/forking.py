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
_PAGE_ENTRY_BYTES = 8


def is_safe(backend_class: type[Backend], job: Job) -> bool:
    """Return whether this process may fork workers for the job.

    Neither threads nor CUDA survive a fork, and code that we do not know may start either. So the
    class itself has to say ``can_fork``, and does not inherit that.
    """
    return (
        bool(vars(backend_class).get("can_fork"))
        and job.device == "cpu"
        and not job.trust_remote_code
        and sys.platform == "linux"
        and threading.active_count() == 1
        and os.access(_PAGE_TABLE, os.R_OK)
    )


def fork(replies: TextIO) -> bool:
    """Fork a worker. Return True in the child, and False in the parent once the child is gone."""
    gc.freeze()  # a collection in the child would copy every page that holds an object
    parent_pid = os.getpid()
    page_addresses = _resident_pages_of_files()
    child_pid = os.fork()
    if child_pid:
        _, wait_status = os.waitpid(child_pid, 0)
        report = json.dumps({"exited": os.waitstatus_to_exitcode(wait_status)})
        # It gets a line of its own, even if the child died in the middle of one.
        replies.write(f"\n{report}\n")
        replies.flush()
        return False
    os.setpgid(0, 0)
    die_with(parent_pid)
    _touch(page_addresses)
    return True


def _resident_pages_of_files() -> Array:
    """Return the address of each page of a mapped file that is in this process's memory.

    A child starts without them, so its peak would lack up to 500 MB of libraries.
    """
    pages = []
    with _PAGE_TABLE.open("rb", buffering=0) as table:
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, rights, _offset, _device, inode, *_name = line.split()
            is_readable_file = rights.startswith(b"r") and int(inode) != 0
            if is_readable_file:
                first, end = (int(address, 16) // mmap.PAGESIZE for address in span.split(b"-"))
                size = _PAGE_ENTRY_BYTES * (end - first)
                entries = os.pread(table.fileno(), size, _PAGE_ENTRY_BYTES * first)
                # An entry's highest bit, which is its sign, says that the page is in memory.
                is_present = np.frombuffer(entries, np.int64) < 0
                pages.append(first + np.flatnonzero(is_present))
    return np.concatenate(pages) * mmap.PAGESIZE


def _touch(addresses: Array) -> None:
    """Read one byte at each address, which makes its page resident."""
    start = int(addresses.min())
    size = int(addresses.max()) - start + 1
    memory = memoryview((ctypes.c_ubyte * size).from_address(start))
    np.frombuffer(memory, np.uint8)[addresses - start].sum()

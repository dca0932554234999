"""This process's own memory. Only Linux can restart the peak, so elsewhere it is left out."""

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator
from pathlib import Path

#: While modules are imported, the collector waits for so many new objects. Python's usual is 700.
_SELDOM_THRESHOLD = 100_000


def _status_bytes(field: str) -> int | None:
    """Return one of the sizes that Linux reports for this process, or None elsewhere."""
    if sys.platform != "linux":
        return None
    for line in Path("/proc/self/status").read_text().splitlines():
        if line.startswith(field + ":"):
            return int(line.split()[1]) * 1024
    return None


def resident_bytes() -> int | None:
    return _status_bytes("VmRSS")


def mapped_bytes() -> int | None:
    """Return the part of the resident memory that is files, such as libraries."""
    return _status_bytes("RssFile")


def peak_bytes() -> int | None:
    """Return the most memory that was resident since the process began, or since a reset."""
    return _status_bytes("VmHWM")


def trim() -> None:
    """Give freed memory back to the system."""
    gc.collect()
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):  # only glibc has it
        libc.malloc_trim(0)


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """Collect garbage seldom meanwhile. It is for imports, a tenth of whose time is collecting.

    Timed calls get the usual collector.
    """
    usual_thresholds = gc.get_threshold()
    gc.set_threshold(_SELDOM_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*usual_thresholds)


def reset_peak() -> bool:
    """Restart the peak, and return whether that worked. Some sandboxes do not allow it."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


class Leftovers:
    """Tells whether some work has left memory behind, which later shapes' peaks would include."""

    _MOST_SHARE = 0.02

    def __init__(self) -> None:
        """Make this before the work."""
        trim()
        self._before_bytes = resident_bytes() or 0

    def would_show(self) -> bool:
        trim()
        return (resident_bytes() or 0) > (1 + self._MOST_SHARE) * self._before_bytes

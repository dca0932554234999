"""This process's own memory. Only Linux can restart the peak, so elsewhere it is left out."""

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator
from pathlib import Path


def _status_bytes(field: str) -> int | None:
    if sys.platform != "linux":
        return None
    for line in Path("/proc/self/status").read_text().splitlines():
        if line.startswith(field + ":"):
            return int(line.split()[1]) * 1024
    return None


def resident_bytes() -> int | None:
    return _status_bytes("VmRSS")


def peak_bytes() -> int | None:
    return _status_bytes("VmHWM")


def trim() -> None:
    """Give freed memory back to the system."""
    gc.collect()
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """For imports, a tenth of which is collecting. Timed calls get the usual collector."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def reset_peak() -> bool:
    """Whether the peak could be restarted; some sandboxes do not allow it."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True

"""The lock by which one driver at a time claims a sweep's folder.

Two drivers would both measure and upload the missing cells.
"""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from duelbench.errors import BadInput, StoreError

CLAIM = ".lock"


@contextlib.contextmanager
def claiming(sweep_folder: Path) -> Iterator[None]:
    """Hold the sweep's lock, or refuse at once if another driver has it."""
    lock = FileLock(sweep_folder / CLAIM)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise BadInput(f"{sweep_folder} is still being measured. Wait, or stop that.") from None
    except OSError as error:
        raise StoreError.of("write", lock.lock_file, error) from None
    try:
        yield
    finally:
        lock.release()


def is_claimed(sweep_folder: Path) -> bool:
    """Return whether a driver holds the sweep's lock.

    This writes nothing, since a folder that one only looks at may be read-only.
    """
    try:
        with (sweep_folder / CLAIM).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, PermissionError):
        return False
    return False

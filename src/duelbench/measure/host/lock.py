"""One sweep at a time on a machine's CPU, and on each of its GPUs."""

import contextlib
import socket
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from duelbench.core.keys import Setup
from duelbench.errors import StoreError
from duelbench.protocol import nvidia

# Other users' sweeps share the machine too, so everyone may write the folder and its locks.
_FOLDER_MODE = 0o777
_LOCK_MODE = 0o666
_POLL_INTERVAL_S = 0.25


def devices_of(setups: Iterable[Setup]) -> list[str]:
    """Return the names of the devices that these setups are timed on.

    They are sorted, so that two sweeps never wait for each other.
    """
    return sorted({_device_of(setup) for setup in setups})


def _device_of(setup: Setup) -> str:
    if setup.device == "cuda":
        return f"cuda-{nvidia.physical_id(setup.device_index, setup.env)}"
    return "cpu"


@contextlib.contextmanager
def holding(
    devices: Iterable[str], lock_dir: str, waiting: Callable[[str, Path], None]
) -> Iterator[None]:
    """Hold each device's lock. ``waiting`` is told of every one that has to be waited for.

    The kernel frees these locks when the process ends, however it ends.
    """
    folder = Path(lock_dir).expanduser()
    with contextlib.ExitStack() as stack:
        for device in devices:
            lock = _acquire(device, folder, waiting)
            stack.callback(lock.release)
        yield


def _acquire(device: str, folder: Path, waiting: Callable[[str, Path], None]) -> FileLock:
    path = folder / f"{socket.gethostname()}-{device.replace('/', '-')}.lock"
    lock = FileLock(path, mode=_LOCK_MODE)
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(_FOLDER_MODE)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            waiting(device, path)
            lock.acquire(poll_interval=_POLL_INTERVAL_S)
    except OSError as error:
        raise StoreError(
            f"cannot lock {path}: {error.strerror}. Set lock_dir to a writable folder."
        ) from None
    return lock

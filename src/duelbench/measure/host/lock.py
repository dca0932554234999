"""One sweep at a time on a machine's CPU, and on each of its GPUs."""

import contextlib
import socket
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from duelbench.core.keys import Setup
from duelbench.errors import StoreError
from duelbench.protocol import nvidia


def devices_of(setups: Iterable[Setup]) -> list[str]:
    """Sorted, so that two sweeps never wait for each other."""
    return sorted({
        f"cuda-{nvidia.physical_id(one.device_index, one.env)}" if one.device == "cuda" else "cpu"
        for one in setups
    })  # fmt: skip


@contextlib.contextmanager
def holding(
    devices: Iterable[str], lock_dir: str, waiting: Callable[[str, Path], None]
) -> Iterator[None]:
    """The kernel frees these locks when the process ends, however it ends."""
    folder = Path(lock_dir).expanduser()
    with contextlib.ExitStack() as stack:
        for device in devices:
            path = folder / f"{socket.gethostname()}-{device.replace('/', '-')}.lock"
            lock = FileLock(path, mode=0o666)
            try:
                with contextlib.suppress(FileExistsError):
                    folder.mkdir(parents=True)
                    folder.chmod(0o777)  # other users' sweeps share the machine too
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    waiting(device, path)
                    lock.acquire(poll_interval=0.25)
            except OSError as error:
                raise StoreError(
                    f"cannot lock {path}: {error.strerror}. Set lock_dir to a writable folder."
                ) from None
            stack.callback(lock.release)
        yield

"""Temporary folders that do not outlive the driver, since they hold the user's rows."""

import contextlib
import fcntl
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from duelbench.errors import StoreError

PREFIX = "duelbench-"
#: A file in each such folder. Its owner locks it, and then writes the text below into it.
_MARK = ".in-use"
_MARK_TEXT = b"A temporary folder of duelbench. Once this file is unlocked, it may be deleted.\n"
#: ``read`` gets a line if the driver has tidied up itself, and none if the driver was killed. Its
#: workers die with it, but one may still be writing, hence the second try. The trap is for a
#: scheduler, which ends a job by signalling each of its processes.
_REMOVE_IF_ORPHANED = """
trap '' HUP INT TERM USR2
read -r _ || rm -rf -- "$1" || { sleep 2; rm -rf -- "$1"; }
"""


def temporary_folder(parent: Path | None, prefix: str = PREFIX) -> tempfile.TemporaryDirectory[str]:
    """Return a plain temporary folder, for use inside a ``guarded_folder``."""
    try:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise StoreError.of("write", error.filename or "a temporary folder", error) from None


@contextlib.contextmanager
def guarded_folder(parent: Path | None, prefix: str = PREFIX) -> Iterator[Path]:
    """Give an empty folder under ``parent``, or else in the system's temporary folder.

    It is removed even if this process gets SIGKILL, by a shell that waits for that. Where the
    shell dies too, as in a power cut, ``remove_abandoned`` can tell the folder from any other.
    """
    with contextlib.ExitStack() as stack:
        # Entered first, so that the janitor stays until the folder has been removed.
        janitor_stack = stack.enter_context(contextlib.ExitStack())
        outer = Path(stack.enter_context(temporary_folder(parent, prefix))).absolute()
        inner = outer / "files"  # which leaves the mark out of the caller's sight
        try:
            janitor_stack.enter_context(_janitor_of(outer))
            mark = stack.enter_context((outer / _MARK).open("wb", buffering=0))
            with contextlib.suppress(OSError):  # without locks, it never counts as abandoned
                fcntl.flock(mark, fcntl.LOCK_EX)
                mark.write(_MARK_TEXT)
            inner.mkdir()
        except OSError as error:
            raise StoreError.of("write", error.filename or outer, error) from None
        yield inner


@contextlib.contextmanager
def _janitor_of(folder: Path) -> Iterator[None]:
    """Keep a shell waiting that removes the folder if this process dies meanwhile."""
    janitor = subprocess.Popen(
        ["/bin/sh", "-c", _REMOVE_IF_ORPHANED, "duelbench-janitor", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # so that a signal to the driver's whole group spares it
    )
    try:
        yield
    finally:
        janitor.communicate(b"done\n")


def is_in_use(folder: Path) -> bool:
    """Return whether a living process holds this ``guarded_folder``."""
    with contextlib.suppress(OSError), (folder / _MARK).open("rb") as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def remove_abandoned(parent: Path, prefix: str = PREFIX) -> None:
    """Remove each ``guarded_folder`` under ``parent`` whose owner is dead, and nothing else."""
    for folder in parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            mark = folder / _MARK
            is_ours = mark.is_file() and mark.read_bytes() == _MARK_TEXT
            if is_ours and not is_in_use(folder):
                shutil.rmtree(folder)  # which follows no link

"""The folder that a user takes away. It holds all of a hand-over or none, and replaces nothing."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from duelbench.errors import BadInput, StoreError
from duelbench.measure.scratch import guarded_folder, is_in_use, remove_abandoned

#: Begins the name of the hidden folder in which a hand-over is written and checked.
_PARTIAL = ".duelbench-partial-"


def free_folder(typed: str | Path) -> Path:
    """Return the folder's absolute path, or refuse it unless it is new or empty, and writable.

    Call this before any work, so that no measuring is lost to a folder that cannot be used.
    """
    if not str(typed).strip():
        raise BadInput("the output folder has no name. Name a new one, such as deploy.")
    folder = Path(os.path.abspath(os.path.expanduser(typed)))
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise BadInput(f"{existing} is not a folder. Name a new or an empty one.")
    if not os.access(existing, os.R_OK | os.W_OK | os.X_OK):
        raise BadInput(f"{existing} may not be written. Name another folder.")
    if existing == folder:
        _check_is_empty(folder, typed)
    return folder


def _check_is_empty(folder: Path, typed: str | Path) -> None:
    """Refuse a folder that holds anything but what an abandoned hand-over left there."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(_PARTIAL):
            raise BadInput(
                f"{typed} already holds {path.name}, and duelbench replaces nothing. "
                "Name a new or an empty folder."
            )
        if is_in_use(path):
            raise BadInput(f"another command is writing to {typed}. Name another folder.")


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Give a hidden folder to write in. Its files move into ``folder``, unless the block fails."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        remove_abandoned(folder, _PARTIAL)
        with guarded_folder(folder, _PARTIAL) as partial:
            yield partial
            _move_contents(partial, folder)
    except OSError as error:
        raise StoreError.of("write", error.filename or folder, error) from None
    finally:
        if is_new:
            with contextlib.suppress(OSError):  # unless it is empty, it stays
                folder.rmdir()


def _move_contents(partial: Path, folder: Path) -> None:
    """Move everything from one folder to the other, or nothing if any name is taken there."""
    names = os.listdir(partial)
    for name in names:
        if os.path.lexists(folder / name):
            raise BadInput(f"{folder / name} has appeared meanwhile, and was not replaced.")
    for name in names:
        (partial / name).rename(folder / name)

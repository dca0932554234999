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
    """Asked before any work, so that no measuring is lost to a folder that cannot be used."""
    if not str(typed).strip():
        raise BadInput("the output folder has no name. Name a new one, such as deploy.")
    folder = Path(os.path.abspath(os.path.expanduser(typed)))
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise BadInput(f"{nearest} is not a folder. Name a new or an empty one.")
    if not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        raise BadInput(f"{nearest} may not be written. Name another folder.")
    for path in sorted(folder.iterdir()) if nearest == folder else ():
        if not path.name.startswith(_PARTIAL):
            raise BadInput(
                f"{typed} already holds {path.name}, and duelbench replaces nothing. "
                "Name a new or an empty folder."
            )
        if is_in_use(path):
            raise BadInput(f"another command is writing to {typed}. Name another folder.")
    return folder


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """What is written where this says moves into ``folder``, unless the block fails."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        remove_abandoned(folder, _PARTIAL)
        with guarded_folder(folder, _PARTIAL) as partial:
            yield partial
            made = list(partial.iterdir())
            for path in (folder / one.name for one in made):
                if os.path.lexists(path):
                    raise BadInput(f"{path} has appeared meanwhile, and was not replaced.")
            for one in made:
                one.rename(folder / one.name)
    except OSError as error:
        raise StoreError.of("write", error.filename or folder, error) from None
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()

"""The folder that a user takes away. It holds all of a hand-over or none, and replaces nothing."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from duelbench.errors import BadInput, StoreError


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
    if nearest == folder and (names := sorted(os.listdir(folder))):
        raise BadInput(
            f"{typed} already holds {names[0]}, and duelbench replaces nothing. "
            "Name a new or an empty folder."
        )
    return folder


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """What is written where this says moves into ``folder``, unless the block fails."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".duelbench-partial-", dir=folder) as name:
            yield (partial := Path(name))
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

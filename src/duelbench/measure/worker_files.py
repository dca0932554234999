"""Take in the files that a worker gives, to be stored with its cell."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from duelbench.core.results import CELL_FILES
from duelbench.measure.workers.process import Failure

#: The most that all such files of one cell may hold. The driver has them in memory until the race
#: is saved, and then they are uploaded.
MOST_BYTES = 100 * 10**6
#: A name that means one plain file on every file system, and in every store of artifacts.
_SAFE_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,98}[A-Za-z0-9])?")


def collect(paths: Mapping[str, str], earlier: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the cell's files by their names: those at ``paths``, and those of earlier workers.

    A new file takes the place of an earlier one of its name. Raises a ``Failure`` if any of the
    new ones cannot be kept whole.
    """
    files = {name: data for name, data in earlier.items() if name not in paths}
    for name, path in paths.items():
        _check_name(name, taken=files)
        room_bytes = MOST_BYTES - sum(len(data) for data in files.values())
        files[name] = _read(name, Path(path), room_bytes)
    return files


def _check_name(name: str, taken: Iterable[str]) -> None:
    """Refuse a name that is unsafe, or in use. Case does not count, as on some file systems."""
    if not _SAFE_NAME.fullmatch(name):
        raise _refusal(
            name,
            "has an unsafe name; use up to 100 letters, digits, dots, dashes and underscores, "
            "with a letter or digit at each end",
        )
    if name.lower() in CELL_FILES:
        raise _refusal(name, f"would replace duelbench's own {name.lower()}; give it another name")
    for other in taken:
        if other.lower() == name.lower():
            raise _refusal(name, f"differs from {other!r} only in case; give it another name")


def _read(name: str, path: Path, room_bytes: int) -> bytes:
    try:
        # A relative path would be read from the driver's folder, which need not be the worker's.
        if not path.is_absolute() or not path.is_file():
            cure = "write it into job.scratch, and return its whole path"
            raise _refusal(name, f"is not a file at {path}; {cure}")
        if path.stat().st_size > room_bytes:
            limit = f"{MOST_BYTES / 1e6:,.0f} MB"
            raise _refusal(name, f"takes the cell's files past their limit of {limit}; write less")
        return path.read_bytes()
    except OSError as error:
        raise _refusal(name, f"cannot be read at {path}: {error.strerror}") from None


def _refusal(name: str, complaint: str) -> Failure:
    return Failure("error", f"the backend's file {name!r} {complaint}")

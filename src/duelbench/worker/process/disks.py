"""Tell that an error comes from a full disk, and which disk that is.

Libraries report one in many ways, such as "unexpected pos" or "iostream error". Taken for a limit
of the library, it would make a cell ``unsupported``, or send an export down a slower path.
"""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.core.abilities import declaration_of
from duelbench.protocol.failures import OwnError
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable, Unsupported

_NO_ROOM_CODES = (errno.ENOSPC, errno.EDQUOT)
#: With less than this free, a disk explains any error for which nothing else is known.
_LEAST_FREE_BYTES = 2**20
#: A full disk is blamed for one of these only if the system itself said that there is no room.
_ERRORS_OF_KNOWN_CAUSE = (MemoryError, ModuleNotFoundError, OwnError, Unsupported)
_MOST_QUOTED_CHARACTERS = 200


class DiskFull(Unavailable):
    """A disk has no room. The message names it, and the setting that moves its files elsewhere."""


class _Place(NamedTuple):
    """A folder that a worker writes to."""

    folder: Path
    #: How to move the folder to another disk, as the end of a sentence.
    cure: str = ""

    @property
    def existing(self) -> Path:
        """The folder, or the nearest one above it that exists."""
        absolute = Path(os.path.realpath(self.folder.expanduser()))
        return next(path for path in (absolute, *absolute.parents) if os.path.isdir(path))

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.existing).free

    @property
    def disk(self) -> Path:
        """The folder at which its disk is mounted."""
        existing = self.existing
        return next(path for path in (existing, *existing.parents) if os.path.ismount(path))


def full_disk(error: BaseException, job: Job | None, output: Path | None = None) -> DiskFull | None:
    """Return the error to raise in place of this one, if a full disk caused it.

    Ask before the half-written files are removed, since that frees the disk again.
    """
    if isinstance(error, Unavailable):
        return None
    says_no_room = _says_no_room(error)
    if isinstance(error, _ERRORS_OF_KNOWN_CAUSE) and not says_no_room:
        return None
    places = [place for place in _places_of(job, output) if os.access(place.existing, os.W_OK)]
    if says_no_room:
        places = _on_the_disk_that_failed(places, error)
    if not places:
        return None
    fullest = min(places, key=lambda place: place.free_bytes)
    if not says_no_room and fullest.free_bytes >= _LEAST_FREE_BYTES:
        return None
    cures = "".join(place.cure for place in places if place.disk == fullest.disk)
    cause = f"{type(error).__name__}: {error}".partition("\n")[0][:_MOST_QUOTED_CHARACTERS]
    return DiskFull(
        f"the disk at {fullest.disk}, which holds {fullest.folder}, is full ({cause}); "
        f"free some space{cures}"
    )


@contextlib.contextmanager
def naming_a_full_one(job: Job, output: Path | None = None) -> Iterator[None]:
    """Raise ``DiskFull`` in place of an error that a full disk caused."""
    try:
        yield
    except Exception as error:
        if disk_error := full_disk(error, job, output):
            raise disk_error from error
        raise


def _places_of(job: Job | None, output: Path | None) -> Iterator[_Place]:
    """Yield every folder that the job may write to."""
    if output:
        yield _Place(output)
    if job and job.cache_dir and _may_use_the_cache(job):
        yield _Place(Path(job.cache_dir), ", or set cache_dir to a folder on another disk")
    if job and job.scratch:
        yield _Place(Path(job.scratch))
    # Compilers write here. ``tempfile`` would pass over a folder that is full.
    temporary = Path(os.environ.get("TMPDIR") or "/tmp")
    yield _Place(temporary, ", or set TMPDIR to a folder on another disk")


def _may_use_the_cache(job: Job) -> bool:
    """Return whether the job's backend exports, or is a user's and may build on one that does."""
    return declaration_of(job).is_exported or not job.backend.startswith(BUILT_IN_PREFIX)


def _on_the_disk_that_failed(places: list[_Place], error: BaseException) -> list[_Place]:
    """Narrow the places to the disk of the file that the error names, if it names one.

    Under a quota a disk looks roomy, so the file's name counts for more than free space.
    """
    file = (error.filename2 or error.filename) if isinstance(error, OSError) else None
    if not file:
        return places
    failed = _Place(Path(str(file)))
    return [place for place in places if place.disk == failed.disk] or [failed]


def _says_no_room(error: BaseException | None) -> bool:
    """Return whether the system's own error is among the causes. C libraries pass on its text."""
    while error is not None:
        if any(os.strerror(code) in str(error) for code in _NO_ROOM_CODES):
            return True
        error = error.__cause__ or error.__context__
    return False

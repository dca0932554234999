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

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
#: With less than this free, a disk explains any error for which nothing else is known.
_LEAST_FREE_BYTES = 2**20
_OF_KNOWN_CAUSE = (MemoryError, ModuleNotFoundError, OwnError, Unsupported)


class DiskFull(Unavailable):
    """The message names the disk, and the setting that moves its files elsewhere."""


class _Place(NamedTuple):
    """A folder that a worker writes to."""

    folder: Path
    cure: str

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
        return next(p for p in (self.existing, *self.existing.parents) if os.path.ismount(p))


def full_disk(error: BaseException, job: Job | None, output: Path | None = None) -> DiskFull | None:
    """Return the error to raise in place of this one, if a full disk caused it.

    Ask before the half-written files are removed, since that frees the disk again.
    """
    is_told = _says_no_room(error)
    if isinstance(error, Unavailable) or (isinstance(error, _OF_KNOWN_CAUSE) and not is_told):
        return None
    places = [one for one in _places_of(job, output) if os.access(one.existing, os.W_OK)]
    if is_told and isinstance(error, OSError) and (path := error.filename2 or error.filename):
        # Under a quota a disk looks roomy, so the file's own name counts for more than free space.
        written = _Place(Path(str(path)), "")
        places = [one for one in places if one.disk == written.disk] or [written]
    fullest = min(places, key=lambda place: place.free_bytes, default=None)
    if not fullest or not (is_told or fullest.free_bytes < _LEAST_FREE_BYTES):
        return None
    cures = "".join(one.cure for one in places if one.disk == fullest.disk)
    cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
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
        if full := full_disk(error, job, output):
            raise full from error
        raise


def _places_of(job: Job | None, output: Path | None) -> Iterator[_Place]:
    if output:
        yield _Place(output, "")
    if job and job.cache_dir and _may_use_the_cache(job):
        yield _Place(Path(job.cache_dir), ", or set cache_dir to a folder on another disk")
    if job and job.scratch:
        yield _Place(Path(job.scratch), "")
    # Compilers write here. ``tempfile`` would pass over a folder that is full.
    temporary = Path(os.environ.get("TMPDIR") or "/tmp")
    yield _Place(temporary, ", or set TMPDIR to a folder on another disk")


def _may_use_the_cache(job: Job) -> bool:
    """A user's backend may build on one that exports."""
    return declaration_of(job).is_exported or not job.backend.startswith(BUILT_IN_PREFIX)


def _says_no_room(error: BaseException | None) -> bool:
    """Return whether the system's own error is among the causes. C libraries pass on its text."""
    while error is not None:
        if any(os.strerror(number) in str(error) for number in _NO_ROOM):
            return True
        error = error.__cause__ or error.__context__
    return False

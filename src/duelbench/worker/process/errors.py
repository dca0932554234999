"""Turn an error in a worker into the status and the reason that the driver is given.

Importing this module needs no NumPy, so that a worker can still say that NumPy is missing.
"""

import contextlib
import sys
from typing import TYPE_CHECKING, Any

from duelbench.protocol.failures import NoPipeline, OwnError, Unavailable, Unsupported

if TYPE_CHECKING:
    from duelbench.protocol.job import Job

#: The status for each error whose message is a whole reason.
_STATUSES = {
    MemoryError: "oom",
    Unsupported: "unsupported",
    Unavailable: "unavailable",
    OwnError: "error",
}


def is_unexplained(error: Exception, backend: Any) -> bool:
    """Return whether an error is not a lack of memory, a known limit, or something missing."""
    return describe(error, backend)["status"] == "error"


def describe(error: Exception, backend: Any, job: "Job | None" = None) -> dict[str, str]:
    """Return the status and the reason that an error stands for.

    ``job`` is needed only where ``backend`` is None. If a package, a pipeline or room on a disk is
    lacking, the key ``missing`` says which.
    """
    if isinstance(error, ModuleNotFoundError):
        reason = f"{sys.executable} has no module {error.name or error}"
        return {"status": "unavailable", "reason": reason, "missing": "package"}
    if isinstance(error, NoPipeline):
        return {"status": "unsupported", "reason": str(error), "missing": "pipeline"}
    from duelbench.worker.process import disks  # only now, since it needs NumPy

    if backend is not None:
        error = _as_explained_by(backend, error)
        job = backend.job
    error = disks.full_disk(error, job) or error
    if isinstance(error, disks.DiskFull):
        return {"status": "unavailable", "reason": str(error), "missing": "room"}
    for error_type, status in _STATUSES.items():
        if isinstance(error, error_type):
            return {"status": status, "reason": str(error) or type(error).__name__}
    return {"status": "error", "reason": f"{type(error).__name__}: {str(error).strip()}"}


def _as_explained_by(backend: Any, error: Exception) -> Exception:
    """Return the error as the backend, and on a card CUDA, would put it."""
    from duelbench.protocol import nvidia

    with contextlib.suppress(AttributeError):  # the backend's constructor may not have got far
        error = backend.explain(error)
    return nvidia.explain(error) if backend.job.device == "cuda" else error

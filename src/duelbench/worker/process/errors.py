"""Turn an error in a worker into the status and the reason that the driver is given."""

import contextlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duelbench.protocol.job import Job


def is_unexplained(error: Exception, backend: Any) -> bool:
    """Neither memory, nor a known limit, nor something that is missing."""
    return describe(error, backend)["status"] == "error"


def describe(error: Exception, backend: Any, job: "Job | None" = None) -> dict[str, str]:
    """The status and the reason that an error stands for. Without a backend, give the ``job``."""
    if isinstance(error, ModuleNotFoundError):
        reason = f"{sys.executable} has no module {error.name or error}"
        return {"status": "unavailable", "reason": reason, "missing": "package"}
    # Imported only now, so that an environment without NumPy still gets the answer above.
    from duelbench.protocol import nvidia
    from duelbench.protocol.failures import OwnError
    from duelbench.worker.backend import Unavailable, Unsupported
    from duelbench.worker.process import disks

    if backend is not None:
        with contextlib.suppress(AttributeError):  # its constructor may not have got far
            error = backend.explain(error)
        error = nvidia.explain(error) if backend.job.device == "cuda" else error
    error = disks.full_disk(error, backend.job if backend else job) or error
    if isinstance(error, disks.DiskFull):
        return {"status": "unavailable", "reason": str(error), "missing": "room"}
    statuses = {
        MemoryError: "oom",
        Unsupported: "unsupported",
        Unavailable: "unavailable",
        OwnError: "error",
    }
    for kind, status in statuses.items():
        if isinstance(error, kind):
            return {"status": status, "reason": str(error) or type(error).__name__}
    return {"status": "error", "reason": f"{type(error).__name__}: {str(error).strip()}"}

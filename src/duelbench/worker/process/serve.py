"""The worker's side of the conversation: one JSON line in, one JSON line out."""

import contextlib
import json
import os
import sys
import traceback
from typing import TYPE_CHECKING, Any, TextIO

from duelbench.protocol import warm_line

if TYPE_CHECKING:
    from duelbench.protocol.job import Job


def serve(requests_fd: str, replies_fd: str, line_fd: str | None = None) -> None:
    """Answer on descriptors of our own, because libraries print to stdout.

    ``line_fd`` leads to the warm parent that forks this worker's helpers, if it has one.
    """
    session = None
    if line_fd:
        warm_line.connect(int(line_fd))
    for descriptor in (requests_fd, replies_fd):
        os.set_inheritable(int(descriptor), False)
    with open(int(requests_fd)) as requests, open(int(replies_fd), "w") as replies:
        for request in map(json.loads, requests):
            try:
                if session is None:
                    # Imported here so that an environment without NumPy gets a proper answer.
                    from duelbench.worker.process.session import Session

                    session = Session()
                if (do := request.pop("do")) != "fork":
                    reply = getattr(session, do)(**request)
                elif not (reply := _forked(replies)):
                    continue
            except Exception as error:
                traceback.print_exc()
                job = session.job if session else None
                reply = describe(error, getattr(session, "backend", None), job)
            replies.write(json.dumps(reply) + "\n")
            replies.flush()
    os._exit(0)  # frameworks can hang in their exit handlers


def _forked(replies: TextIO) -> dict[str, int] | None:
    from duelbench.worker.process import forking

    return {"pid": os.getpid()} if forking.fork(replies) else None


def is_unexplained(error: Exception, backend: Any) -> bool:
    """Neither memory, nor a known limit, nor something that is missing."""
    return describe(error, backend)["status"] == "error"


def describe(error: Exception, backend: Any, job: "Job | None" = None) -> dict[str, str]:
    """The status and the reason that an error stands for. Without a backend, give the ``job``."""
    if isinstance(error, ModuleNotFoundError):
        reason = f"{sys.executable} has no module {error.name or error}"
        return {"status": "unavailable", "reason": reason, "missing": "package"}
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

"""The worker's side of the conversation: one JSON line in, one JSON line out."""

import json
import os
import traceback
from typing import TextIO

from duelbench.protocol import warm_line
from duelbench.worker.process.errors import describe as describe
from duelbench.worker.process.errors import is_unexplained as is_unexplained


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

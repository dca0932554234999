"""The worker's side of the conversation: one JSON line in, one JSON line out."""

import json
import os
import traceback
from typing import TYPE_CHECKING, Any, TextIO

from duelbench.protocol import warm_line
from duelbench.worker.process.errors import describe

if TYPE_CHECKING:
    from duelbench.worker.serving.session import Session


def serve(requests_fd: str, replies_fd: str, line_fd: str | None = None) -> None:
    """Answer requests until the driver closes their pipe, and then end the process.

    Both pipes are descriptors of our own, because libraries print to stdout. ``line_fd`` leads to
    the warm parent that forks this worker's helpers, if it has one.
    """
    if line_fd:
        warm_line.connect(int(line_fd))
    for descriptor in (requests_fd, replies_fd):
        os.set_inheritable(int(descriptor), False)
    session = None
    with open(int(requests_fd)) as requests, open(int(replies_fd), "w") as replies:
        for line in requests:
            request = json.loads(line)
            try:
                if session is None:
                    session = _start_session()
                action = request.pop("do")
                if action != "fork":
                    reply = getattr(session, action)(**request)
                elif _fork(replies):
                    reply = {"pid": os.getpid()}
                else:
                    continue  # this is the parent, which has already told how its child ended
            except Exception as error:
                traceback.print_exc()
                reply = _reply_for(error, session)
            replies.write(json.dumps(reply) + "\n")
            replies.flush()
    os._exit(0)  # frameworks can hang in their exit handlers


# Both of these import only while a request is answered, so that an environment without NumPy gets
# a proper reply.


def _start_session() -> "Session":
    from duelbench.worker.serving.session import Session

    return Session()


def _fork(replies: TextIO) -> bool:
    from duelbench.worker.serving import forking

    return forking.fork(replies)


def _reply_for(error: Exception, session: "Session | None") -> dict[str, Any]:
    if session is None:
        return describe(error, backend=None)
    return describe(error, getattr(session, "backend", None), session.job)

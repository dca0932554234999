"""How a worker, or the driver, asks the warm parent in ``warm_parent.py`` for something.

The parent holds one end of a socket, which is called the line, and all its workers share the
other. A worker sends a socket of its own down the line, with its stdout and stderr. On that socket
it writes its request, and reads ``FORKED`` and later the helper's exit code.
"""

import contextlib
import json
import os
import signal
import socket
from collections.abc import Iterator
from typing import Any

FORKED = "forked\n"
#: The descriptors of stdout and stderr.
OUTPUTS = (1, 2)

#: This process's end of the line, if it is a worker that has a warm parent.
_line: socket.socket | None = None


def connect(line_fd: int) -> None:
    """Have this process's helpers forked by the parent at the other end."""
    global _line
    _line = socket.socket(fileno=line_fd)
    _line.set_inheritable(False)


def run_helper(call: str, exporter: str | None) -> int | None:
    """Have a helper forked, and return its exit code, or None if no warm parent took the request.

    ``call`` is what ``helpers.main`` takes. ``exporter`` names the module that the parent should
    import first, if the helper's function is in an exporter.
    """
    if _line is None:
        return None
    request = {"exporter": exporter, "call": call, "group": os.getpgrp(), "cwd": os.getcwd()}
    try:
        with _sent(_line, request) as conversation, conversation.makefile() as replies:
            if replies.readline() != FORKED:
                return None
            # Without a code, the parent was killed, and took the helper with it.
            return int(replies.readline() or -signal.SIGKILL)
    except ConnectionError:
        return None


def import_ahead(line: socket.socket, exporter: str) -> None:
    """Have the parent begin its imports now, and do not wait for them."""
    with contextlib.suppress(ConnectionError), _sent(line, {"exporter": exporter}):
        pass


@contextlib.contextmanager
def _sent(line: socket.socket, request: dict[str, Any]) -> Iterator[socket.socket]:
    """Send the request on a new socket, and yield that for the parent's replies."""
    conversation, parents_end = socket.socketpair()
    with conversation:
        with parents_end:
            socket.send_fds(line, [b"."], [parents_end.fileno(), *OUTPUTS])
        conversation.sendall(json.dumps(request).encode() + b"\n")
        yield conversation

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
OUTPUTS = (1, 2)

#: In a worker that has a warm parent.
_line: socket.socket | None = None


def connect(line_fd: int) -> None:
    """Have this process's helpers forked by the parent at the other end."""
    global _line
    _line = socket.socket(fileno=line_fd)
    _line.set_inheritable(False)


def run_helper(asked: str, exporter: str | None) -> int | None:
    """Return the helper's exit code, or None if no warm parent took the request.

    ``exporter`` names the module that the parent should import first, if the helper is in one.
    """
    if _line is None:
        return None
    request = {"exporter": exporter, "asked": asked, "group": os.getpgrp(), "cwd": os.getcwd()}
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
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            socket.send_fds(line, [b"."], [theirs.fileno(), *OUTPUTS])
        ours.sendall(json.dumps(request).encode() + b"\n")
        yield ours

"""A process that imports PyTorch's exporter once, and forks every helper that workers ask for.

It imports nothing before it is asked to, since a sweep that finds its graphs in the cache has no
use for it. If it cannot import or cannot fork safely, it ends, and helpers start as new processes.
``warm_line.py`` has the side that asks.
"""

import contextlib
import gc
import importlib
import json
import os
import socket
import threading
import traceback
from typing import Any

from duelbench.protocol.boot import die_with
from duelbench.protocol.warm_line import FORKED, OUTPUTS


def serve(line_fd: str) -> None:
    """Be the parent, until the line is closed."""
    with socket.socket(fileno=int(line_fd)) as line:
        while descriptors := socket.recv_fds(line, 1, 1 + len(OUTPUTS))[1]:
            conversation_fd, *outputs = descriptors
            with socket.socket(fileno=conversation_fd) as conversation:
                if not _answer(line, conversation, outputs):
                    break
            for descriptor in outputs:
                os.close(descriptor)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:  # the watchers of earlier helpers
                    pass
    os._exit(0)  # frameworks can hang in their exit handlers


def _answer(line: socket.socket, conversation: socket.socket, outputs: list[int]) -> bool:
    """Return whether this process can go on being a parent."""
    try:
        with conversation.makefile() as requests:
            request = json.loads(requests.readline())
        # The driver ends a worker by its group. Imports that a worker waits for must end with it,
        # or they would go on during the timing of the others.
        os.setpgid(0, request.get("group", 0))
    except (OSError, ValueError):  # that worker has been ended already
        return True
    if not _imported(request["exporter"]):
        return False
    parent = os.getpid()
    if "asked" in request and not os.fork():
        try:
            line.close()
            die_with(parent)
            conversation.sendall(FORKED.encode())
            conversation.sendall(f"{_exit_code_of_helper(request, outputs)}\n".encode())
        finally:
            os._exit(0)
    os.setpgid(0, 0)
    return True


def _imported(exporter: str | None) -> bool:
    """Import what a helper needs, and return whether a fork is still safe."""
    from duelbench.protocol import nvidia
    from duelbench.worker.process import memory

    with memory.collecting_seldom():
        importlib.import_module("duelbench.worker.process.helpers")
        if exporter:
            importlib.import_module(exporter).import_ahead()
    gc.freeze()  # a collection in a child would copy every page that holds an object
    return threading.active_count() == 1 and not nvidia.is_started()


def _exit_code_of_helper(request: dict[str, Any], outputs: list[int]) -> int:
    """Run in a child that only watches the helper, so that the parent is free for the next."""
    from duelbench.worker.process import helpers

    watcher = os.getpid()
    if helper := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(helper, 0)[1])
    code = 1
    try:
        die_with(watcher)
        for theirs, ours in zip(outputs, OUTPUTS, strict=True):
            os.dup2(theirs, ours)
        os.chdir(request["cwd"])
        helpers.main(request["asked"])
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)

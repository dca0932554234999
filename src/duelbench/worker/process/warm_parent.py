"""A process that imports PyTorch's exporter once, and forks every helper that workers ask for.

It imports nothing before it is asked to, since a sweep that finds its graphs in the cache has no
use for it. If it cannot import or cannot fork safely, it ends, and helpers start as new processes.
``protocol/warm_line.py`` has the side that asks.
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
        while descriptors := _next_descriptors(line):
            conversation_fd, *outputs = descriptors
            with socket.socket(fileno=conversation_fd) as conversation:
                can_go_on = _answer(line, conversation, outputs)
            if not can_go_on:
                break
            for descriptor in outputs:
                os.close(descriptor)
            _reap_ended_watchers()
    os._exit(0)  # frameworks can hang in their exit handlers


def _next_descriptors(line: socket.socket) -> list[int]:
    """Wait for a worker's socket and its outputs, and return them. A closed line gives none."""
    _, descriptors, _, _ = socket.recv_fds(line, bufsize=1, maxfds=1 + len(OUTPUTS))
    return descriptors


def _reap_ended_watchers() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _answer(line: socket.socket, conversation: socket.socket, outputs: list[int]) -> bool:
    """Serve one request, and return whether this process can go on being a parent."""
    try:
        with conversation.makefile() as requests:
            request = json.loads(requests.readline())
        # The driver ends a worker by its group. Imports that a worker waits for must end with it,
        # or they would go on during the timing of the others.
        os.setpgid(0, request.get("group", 0))
    except (OSError, ValueError):  # that worker has been ended already
        return True
    _import_for_helpers(request["exporter"])
    if not _is_fork_safe():
        return False
    if "call" in request:
        _fork_watcher(line, conversation, request, outputs)
    os.setpgid(0, 0)
    return True


def _import_for_helpers(exporter: str | None) -> None:
    from duelbench.worker.process import memory

    with memory.collecting_seldom():
        importlib.import_module("duelbench.worker.process.helpers")
        if exporter:
            importlib.import_module(exporter).import_ahead()
    gc.freeze()  # a collection in a child would copy every page that holds an object


def _is_fork_safe() -> bool:
    """Return whether the imports have started neither a thread nor CUDA."""
    from duelbench.protocol import nvidia

    return threading.active_count() == 1 and not nvidia.is_started()


def _fork_watcher(
    line: socket.socket, conversation: socket.socket, request: dict[str, Any], outputs: list[int]
) -> None:
    """Fork a child that waits for the helper and reports its end, so that the parent is free."""
    parent = os.getpid()
    if os.fork():
        return
    try:
        line.close()
        die_with(parent)
        conversation.sendall(FORKED.encode())
        conversation.sendall(f"{_run_helper(request, outputs)}\n".encode())
    finally:
        os._exit(0)


def _run_helper(request: dict[str, Any], outputs: list[int]) -> int:
    """Fork the helper, with its worker's outputs and folder, and return its exit code."""
    from duelbench.worker.process import helpers

    watcher = os.getpid()
    if helper := os.fork():
        _, status = os.waitpid(helper, 0)
        return os.waitstatus_to_exitcode(status)
    exit_code = 1
    try:
        die_with(watcher)
        for workers_output, output in zip(outputs, OUTPUTS, strict=True):
            os.dup2(workers_output, output)
        os.chdir(request["cwd"])
        helpers.main(request["call"])
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)

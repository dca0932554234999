"""Start and stop MLflow's server for ``duelbench ui``."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from duelbench.core.secrecy import without_passwords
from duelbench.errors import BadInput, StoreError

HOST = "127.0.0.1"
#: Gives the server its store. The address may hold a password, which a command line would show to
#: every user.
STORE_VARIABLE = "MLFLOW_BACKEND_STORE_URI"
#: The path of a sweep's report on the server, with a place for the sweep's id.
REPORT = "/duelbench/{}/report.html"

_USUAL_PORT = 5000
_ANY_PORT = 0
_START_TIMEOUT_S = 120
_SHOWN_LOG_CHARACTERS = 2000
#: Runs a command, and ends its whole group when our pipe closes, which it does however we die.
_WHILE_WE_LIVE = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@"'
_ENTRY_POINT = "[mlflow.app]\nduelbench = duelbench.ui.pages:create_app\n"

_Server = subprocess.Popen[bytes]


def free_port(given: int | None) -> int:
    """Return the given port if it is free. Without one, return MLflow's usual port, or any."""
    ports = [_USUAL_PORT, _ANY_PORT] if given is None else [given]
    for port in ports:
        with socket.socket() as listener, contextlib.suppress(OSError, OverflowError):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((HOST, port))
            return int(listener.getsockname()[1])
    raise BadInput(f"--port {given} is taken or not allowed. Choose another, or leave it out.")


@contextlib.contextmanager
def serving(uri: str, port: int) -> Iterator[_Server]:
    """Start the server, wait until it listens, and end it after the block."""
    with tempfile.TemporaryFile("w+") as log, contextlib.ExitStack() as only_while_starting:
        python_path = only_while_starting.enter_context(_path_to_our_pages())
        server = _start(uri, port, python_path, log)
        try:
            _wait_until_listening(server, port, log)
            only_while_starting.close()
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.communicate()


def _start(uri: str, port: int, python_path: str, log: IO[str]) -> _Server:
    """Start a server with one worker and no job runner.

    That takes a sixth of the memory of ``mlflow ui``, and is far quicker.
    """
    command = [sys.executable, "-m", "mlflow", "server", "--app-name=duelbench", "--workers=1"]
    command += [f"--host={HOST}", f"--port={port}"]
    variables = {
        STORE_VARIABLE: uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "PYTHONPATH": python_path,
    }
    return subprocess.Popen(
        ["/bin/sh", "-c", _WHILE_WE_LIVE, "sh", *command],
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        process_group=0,
    )


def _wait_until_listening(server: _Server, port: int, log: IO[str]) -> None:
    deadline = time.monotonic() + _START_TIMEOUT_S
    while not _is_listening(port):
        if server.poll() is not None or time.monotonic() > deadline:
            log.seek(0)
            end_of_log = without_passwords(log.read())[-_SHOWN_LOG_CHARACTERS:]
            raise StoreError(f"the MLflow server did not start:\n{end_of_log}")
        time.sleep(0.1)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def _path_to_our_pages() -> Iterator[str]:
    """Give a ``PYTHONPATH`` on which MLflow finds the app of ``pages.py``.

    MLflow finds an app by an entry point, which a checkout that is not installed lacks. So this
    makes up a distribution that has nothing but that entry point.
    """
    with tempfile.TemporaryDirectory(prefix="duelbench-ui-") as folder:
        distribution = Path(folder, "duelbench_ui-0.dist-info")
        distribution.mkdir()
        (distribution / "METADATA").write_text("Name: duelbench-ui\nVersion: 0\n")
        (distribution / "entry_points.txt").write_text(_ENTRY_POINT)
        above_our_package = Path(__file__).parents[2]
        folders = [folder, str(above_our_package)]
        if inherited := os.environ.get("PYTHONPATH"):
            folders.append(inherited)
        yield os.pathsep.join(folders)

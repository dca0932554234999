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

from duelbench.core.secrecy import without_passwords
from duelbench.errors import BadInput, StoreError

HOST, _USUAL_PORT = "127.0.0.1", 5000
#: The address may hold a password, which a command line would show to every user.
STORE_VARIABLE = "MLFLOW_BACKEND_STORE_URI"
REPORT = "/duelbench/{}/report.html"

_START_S = 120
#: Runs a command, and ends its whole group when our pipe closes, which it does however we die.
_WHILE_WE_LIVE = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@"'
_ENTRY_POINT = "[mlflow.app]\nduelbench = duelbench.ui.pages:create_app\n"


def free_port(asked: int | None) -> int:
    for port in (_USUAL_PORT, 0) if asked is None else (asked,):
        with socket.socket() as listener, contextlib.suppress(OSError, OverflowError):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((HOST, port))
            return int(listener.getsockname()[1])
    raise BadInput(f"--port {asked} is taken or not allowed. Choose another, or leave it out.")


@contextlib.contextmanager
def serving(uri: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """One worker and no job runner: a sixth of the memory of ``mlflow ui``, and far quicker."""
    command = [sys.executable, "-m", "mlflow", "server", "--app-name=duelbench", "--workers=1"]
    settings = {STORE_VARIABLE: uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryFile("w+") as log, contextlib.ExitStack() as starting:
        settings["PYTHONPATH"] = starting.enter_context(_path_to_our_pages())
        server = subprocess.Popen(
            ["/bin/sh", "-c", _WHILE_WE_LIVE, "sh", *command, f"--host={HOST}", f"--port={port}"],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        try:
            deadline = time.monotonic() + _START_S
            while not _is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    ending = without_passwords(log.read())[-2000:]
                    raise StoreError(f"the MLflow server did not start:\n{ending}")
                time.sleep(0.1)
            starting.close()
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.communicate()


@contextlib.contextmanager
def _path_to_our_pages() -> Iterator[str]:
    """MLflow finds an app by an entry point, which a checkout that is not installed lacks."""
    with tempfile.TemporaryDirectory(prefix="duelbench-ui-") as folder:
        (metadata := Path(folder, "duelbench_ui-0.dist-info")).mkdir()
        (metadata / "METADATA").write_text("Name: duelbench-ui\nVersion: 0\n")
        (metadata / "entry_points.txt").write_text(_ENTRY_POINT)
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        yield os.pathsep.join([folder, str(Path(__file__).parents[2]), *inherited])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0

"""``duelbench ui [SWEEP]``"""

import contextlib
import os
import socket
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import psutil

from duelbench.commands.arguments import one_sweep
from duelbench.errors import BadInput, StoreError
from duelbench.secrecy import HIDDEN, without_password
from duelbench.store import address
from duelbench.store.folder import open_sweep, sweeps_here

_HOST, _USUAL_PORT = "127.0.0.1", 5000
_START_S = 120


def main(options: Namespace) -> int:
    name, tracking = one_sweep(options.arguments, "ui")
    port = _port(options.port)
    uri, sweep_id = tracking.uri, name
    # With no store named, the sweep knows which one it went to.
    latest = None if name or uri else max(sweeps_here(), default=None)
    if folder := latest[2] if latest else name if name and Path(name).exists() else None:
        sweep = open_sweep(folder)
        uri, sweep_id = uri or sweep.store(), sweep.id
    uri = address.resolve_uri(uri)
    from duelbench.store import links, runs

    reader = runs.Reader(uri, tracking.experiment)
    sweep_id = sweep_id or reader.latest_sweep()
    found = reader.matching(runs.of_sweep(sweep_id)) if sweep_id else []
    if name and not found:
        raise BadInput(
            f"{without_password(uri)} has no run of {name}. "
            "`duelbench resume` uploads a sweep's folder."
        )

    def show(base: str) -> None:
        shown = links.links_to(base, sweep_id, found) if sweep_id and found else {"MLflow": base}
        print("\n".join(f"{title}: {link}" for title, link in shown.items()), flush=True)

    if uri.startswith(("http://", "https://")):
        show(without_password(uri).replace(f":{HIDDEN}@", "@"))
        return 0
    with _server(uri, port) as server, contextlib.suppress(KeyboardInterrupt):
        show(f"http://{_HOST}:{port}")
        print("Press Ctrl-C to stop.", flush=True)
        raise StoreError(f"the MLflow server ended with {server.wait()}. Start it again.")
    return 0


def _port(asked: int | None) -> int:
    for port in (_USUAL_PORT, 0) if asked is None else (asked,):
        with socket.socket() as listener, contextlib.suppress(OSError, OverflowError):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((_HOST, port))
            return int(listener.getsockname()[1])
    raise BadInput(f"--port {asked} is taken or not allowed. Choose another, or leave it out.")


@contextlib.contextmanager
def _server(uri: str, port: int) -> Iterator[psutil.Popen]:
    """One worker and no job runner: a sixth of the memory of ``mlflow ui``, and far quicker."""
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--host={_HOST}"]
    # The address may hold a password, which a command line would show to every user.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryFile("w+") as log:
        server = psutil.Popen(
            [*command, f"--port={port}"], env=os.environ | settings, stdout=log, stderr=log
        )
        try:
            deadline = time.monotonic() + _START_S
            while not _is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    ending = without_password(log.read()[-2000:])
                    raise StoreError(f"the MLflow server did not start:\n{ending}")
                time.sleep(0.1)
            yield server
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [*server.children(recursive=True), server]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
            server.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0

"""``duelbench ui [SWEEP]``"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator

from duelbench.commands.arguments import one_sweep
from duelbench.errors import BadInput, StoreError
from duelbench.secrecy import HIDDEN, without_password, without_passwords
from duelbench.store import address
from duelbench.store.finding import sweeps_here
from duelbench.store.folder import Sweep, open_sweep

_HOST, _USUAL_PORT = "127.0.0.1", 5000
_START_S = 120
#: Runs a command, and ends its whole group when our pipe closes, which it does however we die.
_WHILE_WE_LIVE = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@"'


def main(options: Namespace) -> int:
    name, tracking = one_sweep(options.arguments, "ui")
    port = _port(options.port)
    # With no store named, the sweep knows which one it went to.
    latest = None if name or tracking.uri else max(sweeps_here(), default=None)
    folder = latest[2] if latest else name if name and os.path.exists(name) else None
    sweep = open_sweep(folder) if folder else None
    uri = address.resolve_uri(tracking.uri or (sweep.store() if sweep else None))
    if sweep:
        _import(sweep, uri, tracking.experiment)
    from duelbench.store import links, runs

    reader = runs.Reader(uri, tracking.experiment)
    sweep_id = sweep.id if sweep else name or reader.latest_sweep()
    found = reader.matching(runs.of_sweep(sweep_id)) if sweep_id else []
    if name and not found:
        raise BadInput(
            f"{without_password(uri)} has no run of {name}. "
            "Give a sweep's folder with finished cells, which is then imported."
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


def _import(sweep: Sweep, uri: str, experiment: str | None) -> None:
    """Upload a folder that has arrived without its store. That runs nothing which it names."""
    from duelbench.store import runs

    store = address.sqlite_path(uri)
    if (not store or os.path.exists(store)) and runs.Reader(uri).has_run_of(sweep.id):
        return
    if sweep.is_claimed() or not (contents := sweep.read()).saved:  # its driver uploads it
        return
    from duelbench.commands.run_sweep import publish, store_opener
    from duelbench.report.files import report_files

    print(f"Importing {sweep.folder} into {without_password(uri)}.", file=sys.stderr)
    reports = report_files([cell.result for cell in contents.saved], sweep.gaps(contents))
    open_store = store_opener(uri, experiment or sweep.plan.tracking.experiment)
    publish(sweep, contents, reports, open_store())


@contextlib.contextmanager
def _server(uri: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """One worker and no job runner: a sixth of the memory of ``mlflow ui``, and far quicker."""
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--host={_HOST}"]
    # The address may hold a password, which a command line would show to every user.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            ["/bin/sh", "-c", _WHILE_WE_LIVE, "sh", *command, f"--port={port}"],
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
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.communicate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0

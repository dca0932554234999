"""Use duelbench as a user would, in a folder, and read back what it stored."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from duelbench import cli
from duelbench.store.mlflow.connection import MlflowClient

ROOT = Path(__file__).parents[2]
PRESETS = ROOT / "tests/support/presets"
FRAMEWORK_YAMLS = {
    p.stem: yaml.safe_load(p.read_text()) for p in (ROOT / "conf/framework").glob("*.yaml")
}
RUN = [sys.executable, str(ROOT / "run.py")]


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def text(self):
        """Both streams, with the terminal's line breaks undone."""
        return " ".join((self.out + self.err).split())


def scripted(*overrides, **script):
    """Arguments for a quick sweep on the scripted backend."""
    defaults = {
        "framework": "scripted",
        "model": "script",
        "measure.samples": 8,
        "measure.warmup": 1,
    }
    given = {override.partition("=")[0] for override in overrides}
    arguments = [f"{key}={value}" for key, value in defaults.items() if key not in given]
    for key, value in script.items():
        arguments.append(
            f"+model.config.{key}={repr(str(value)) if isinstance(value, Path) else value}"
        )
    arguments += [] if "seq_len" in given else ["seq_len=8"]
    arguments += [] if "model.name" in given else ["model.name=script"]
    return ["--config-dir", str(PRESETS), *arguments, *overrides]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def children_running(file):
    """Those that have ended are left out: an earlier test in this process may not have reaped."""
    running = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if str(file) in " ".join(child.cmdline()):
                running.append(child)
    return running


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Place:
    def __init__(self, folder, capsys=None):
        self.folder, self._capsys = folder, capsys
        self.uri = f"sqlite:///{folder}/mlflow.db"
        self._started = []

    def _complete(self, arguments):
        """Each test has a lock of its own, so that tests do not wait for each other."""
        takes_lock = arguments[0] not in ("resume", "report", "compare", "ui")
        return [*map(str, arguments), *([f"lock_dir={self.folder}/locks"] if takes_lock else [])]

    def __call__(self, *arguments, code=0):
        """In this process, which has imported MLflow already."""
        handler = signal.getsignal(signal.SIGTERM)
        self._capsys.readouterr()
        try:
            done = Done(cli.main(self._complete(arguments)), *self._capsys.readouterr())
        finally:
            signal.signal(signal.SIGTERM, handler)
        assert code in (done.code, None), done.out + done.err
        return done

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        process = subprocess.Popen([*RUN, *self._complete(arguments)], cwd=self.folder, **options)
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()

    def all_runs(self, uri=None):
        client = MlflowClient(uri or self.uri)
        ids = [experiment.experiment_id for experiment in client.search_experiments()]
        return list(client.search_runs(ids))

    def runs(self, uri=None):
        """Cells' runs, sweep by sweep and in each sweep's order."""
        cells = [run for run in self.all_runs(uri) if "status" in run.data.tags]
        began = {run.data.tags["sweep"]: run.info.start_time for run in cells}
        return sorted(
            cells, key=lambda r: (began[r.data.tags["sweep"]], int(r.data.tags["position"]))
        )

    def statuses(self):
        return [run.data.tags["status"] for run in self.runs()]

    def sweeps(self):
        plans = self.folder.glob("multirun/*/*/sweep.json")
        return [plan.parent for plan in sorted(plans, key=lambda plan: plan.stat().st_mtime)]

    def results(self):
        """A folder that is still being written ends in .partial, and may vanish under a glob."""
        return sorted(self.folder.glob("multirun/*/*/results/*[0-9a-f]/*/result.json"))

    def artifact(self, run, name):
        return Path(MlflowClient(self.uri).download_artifacts(run.info.run_id, name)).read_text()


class Server:
    """A real ``mlflow server`` on loopback."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.uri = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        self._process = subprocess.Popen(
            [
                sys.executable, "-m", "mlflow", "server", "--workers=1", "--host=127.0.0.1",
                f"--port={self.port}", f"--backend-store-uri=sqlite:///{self.folder}/mlflow.db",
            ],
            cwd=self.folder,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )  # fmt: skip
        wait_until(self._answers)

    def _answers(self):
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{self.uri}/health", timeout=2):
            return True
        return False

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        wait_until(lambda: not self._answers())

"""Stores behind a network: a real PostgreSQL and a real MLflow server, both on loopback."""

import collections
import contextlib
import http.client
import http.server
import os
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import quote

import pytest
from place import free_port, scripted

from duelbench.store.address import resolve_uri

USER, PASSWORD = "me@corp", "s3cr/et@s3cr:et"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._data, self.port = programs, folder / "data", free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        (folder / "password").write_text(PASSWORD)
        folder.chmod(0o777)
        self._run(
            "initdb", "--no-sync", "-A", "scram-sha-256", "-U", USER, f"--pwfile={folder}/password"
        )
        self.start()

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._data, *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "-o", options, "-l", self._data / "log")

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def uri(self, form="{user}:{password}@{place}", password=PASSWORD):
        place = f"127.0.0.1:{self.port}/postgres"
        return "postgresql+psycopg2://" + form.format(user=USER, password=password, place=place)


@pytest.fixture(scope="module")
def postgres():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not found:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        running = Postgres(Path(found).resolve().parent, Path(folder))
        yield running
        running.stop()


def assert_nowhere(here, *done):
    assert not any("s3cr" in one.text for one in done)
    assert not [p for p in here.folder.rglob("*") if p.is_file() and b"s3cr" in p.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", ["{user}:{password}@{place}", "{place}?user={user}&password={password}"]
)
def test_postgres_takes_a_sweep_and_its_password_shows_nowhere(here, postgres, monkeypatch, form):
    uri = postgres.uri(form, quote(PASSWORD, safe="") if "?" in form else PASSWORD)
    uri = uri.replace(f"={USER}", f"={quote(USER)}")
    named, experiment = f"mlflow.tracking_uri={uri}", f"mlflow.experiment={here.folder.name}"
    done = [here(*scripted(named, experiment)), here(*scripted(named), "--cfg", "all")]
    done += [here("resume", code=2), here("resume", named), here("report", "--x", named, code=2)]
    assert "password" in done[2].err and "was not stored" in done[2].err
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    done += [here("resume"), here("rerun", "--filter", "metrics.oom = 0", experiment, "--trust")]
    runs = [
        run
        for run in here.all_runs(resolve_uri(uri))
        if here.folder.name in run.data.tags["command"]
    ]
    assert len(runs) == 4 and "s3cr" not in str([run.to_dictionary() for run in runs])
    assert_nowhere(here, *done)


@pytest.mark.slow
def test_a_wrong_password_and_a_stopped_postgres_are_told_without_retries(
    here, postgres, monkeypatch
):
    real, naps = time.sleep, []
    monkeypatch.setattr(time, "sleep", lambda seconds: naps.append(seconds) or real(0.01))
    wrong = here(*scripted(f"mlflow.tracking_uri={postgres.uri(password='s3cr/wrong')}"), code=1)
    assert "password authentication failed" in wrong.err
    postgres.stop()
    try:
        stopped = here(*scripted(f"mlflow.tracking_uri={postgres.uri()}"), code=1)
    finally:
        postgres.start()
    assert "does not answer" in stopped.err and sum(naps) < 1 and not here.sweeps()
    assert_nowhere(here, wrong, stopped)


@contextlib.contextmanager
def gateway(server, before):
    """In front of the real server. ``before`` gets a request's count, and may give a status."""
    requests, tries = [], collections.Counter()

    class Handler(http.server.BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(self.headers.get("Authorization"))
            tries[self.path] += 1
            status, answer = before(tries[self.path]), b""
            if not status:
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as to:
                    to.request(self.command, self.path, body, {"Content-Type": "application/json"})
                    reply = to.getresponse()
                    status, answer = reply.status, reply.read()
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST = do_PUT = forward

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        threading.Thread(target=front.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{front.server_port}", requests
        finally:
            front.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_asked_again_at_the_start_and_later(here, server, monkeypatch, status):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")

    def busy(number):
        """After a 503, MLflow does not repeat a request that creates something."""
        return status if number % 5 and (status == 429 or len(requests) < 5) else None

    with gateway(server, busy) as (place, requests):
        done = here(*scripted(f"mlflow.tracking_uri=http://{USER}:{PASSWORD}@{place}"))
    assert "failed" not in done.text
    assert set(requests) == {"Basic bWVAY29ycDpzM2NyL2V0QHMzY3I6ZXQ="}
    assert_nowhere(here, done)


@pytest.mark.slow
def test_a_server_that_stays_busy_is_named_as_that(here, server, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    with gateway(server, lambda number: 429) as (place, _):
        done = here(*scripted(f"mlflow.tracking_uri=http://u:{PASSWORD}@{place}"), code=1)
    assert "keeps answering 429" in done.err
    assert_nowhere(here, done)


@pytest.mark.slow
def test_a_slow_first_reply_is_waited_for_aloud(here, server):
    delays = [6]
    with gateway(server, lambda number: time.sleep(delays.pop() if delays else 0)) as (place, _):
        assert (
            f"Waiting for http://{place}"
            in here(*scripted(f"mlflow.tracking_uri=http://{place}")).err
        )


def test_a_read_only_store_is_refused_before_anything_is_measured(here, monkeypatch):
    real = os.access  # rights would not stop root
    monkeypatch.setattr(
        os, "access", lambda p, *a, **k: not str(p).endswith(".db") and real(p, *a, **k)
    )
    assert "mlflow.db is read-only" in here(*scripted(), code=1).err and not here.sweeps()


@pytest.mark.slow
@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://db/runs?sslmode=require&password=s3cr@et&user=me",
        "postgresql://db/runs?sslpassword=s3cr",
        "mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Ds3cr",
        "https://host/?access_token=s3cr",
        "me:s3cr@db/runs",
        "postgresql:/me:s3cr@db/runs",
    ],
)
def test_other_places_for_a_password_are_hidden_too(here, uri):
    for flags in (["--dry-run"], ["--cfg", "all"], ["--info", "config"], ["--dry-run", "bach=1"]):
        assert "s3cr" not in here(f"mlflow.tracking_uri={uri}", *flags, code=None).text

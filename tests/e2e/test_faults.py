"""Whatever happens to a worker, the driver, the server or the disk, finished cells are kept."""

import errno
import itertools
import os
import resource
import shutil
import signal
import socket
import threading

import psutil
import pytest
from place import Place, Server, free_port, is_alive, scripted, wait_until

from duelbench.store.folder import files
from duelbench.store.mlflow.connection import MlflowClient


def assert_one_finished_run_each(here, cells, uri=None):
    runs = here.runs(uri)
    assert len(runs) == len({run.data.tags["cell_id"] for run in runs}) == cells
    assert [run.info.status for run in here.all_runs(uri)] == ["FINISHED"] * (cells + 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "at_call", "status", "reason", "in_log"),
    [
        ("hang", 8, "timeout", "measure.timeout", "in _hang"),
        ("segfault", 1, "crashed", "SIGSEGV", "scripted.py"),
        ("kill", 8, "crashed", "SIGKILL", ""),
        ("exit", 1, "crashed", "giving up", "giving up"),
        ("bad_shape", 8, "error", "RuntimeError: mat1 and mat2", "in _bad_shape"),
        ("flood", 1, "ok", "", "bytes left out"),
        ("hang_at_exit", 1, "ok", "", ""),
    ],
)
@pytest.mark.parametrize("framework", ["scripted", "forked"])
def test_a_workers_fault_costs_one_cell(here, framework, fault, at_call, status, reason, in_log):
    (pids := here.folder / "pids").mkdir()
    grid = "accelerator=none,xla,compile", "batch=1,2,3", "measure.timeout=5", "measure.samples=6"
    grid += (f"framework={framework}",)
    arguments = scripted(*grid, fault_xla=fault, at_call=at_call, pids=pids, call_ms=10)
    done = here(*arguments, code=status != "ok")
    hit, beside = here.runs()[4:6]
    assert here.statuses() == ["ok"] * 4 + [status] + ["ok"] * 4
    assert hit.data.metrics["oom"] == 0 and reason in hit.data.tags.get("reason", "")
    assert in_log in (log := here.artifact(hit, "worker.log")) and len(log) < 600_000
    assert (beside.data.metrics["samples"], beside.data.tags["paired"]) == (6, "true")
    assert "noise" not in done.text
    assert not any(is_alive(int(pid.name)) for pid in pids.iterdir())


@pytest.mark.slow
def test_fail_fast_stops_at_the_first_failure_and_resume_goes_past_it(here):
    assert "resume" in here(*scripted("batch=1,2,3", "fail_fast=true", fault="kill"), code=1).out
    assert here.statuses() == ["ok", "crashed"]
    here("resume", "--trust", code=1)
    assert here.statuses() == ["ok", "crashed", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_driver_leaves_no_worker_and_resume_completes(here, tmp_path, number):
    (pids := tmp_path / "pids").mkdir()
    driver = here.start(
        *scripted("framework=scripted,forked", "batch=1,2,3", pids=pids, call_ms=30),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    kept = {path: path.read_bytes() for path in wait_until(here.results)}
    family = psutil.Process(driver.pid).children(recursive=True)
    driver.send_signal(number)
    output, _ = driver.communicate()
    assert driver.returncode in (128 + number, -signal.SIGKILL) and "Traceback" not in output
    started = [*(int(pid.name) for pid in pids.iterdir()), *(one.pid for one in family)]
    wait_until(lambda: not any(map(is_alive, started)), 10)
    assert len(here.results()) in (2, 4)
    here("resume", "--trust")
    assert_one_finished_run_each(here, 6)
    assert all(path.read_bytes() == data for path, data in kept.items())


@pytest.mark.slow
@pytest.mark.parametrize("step", ["create_run", "log_batch", "log_artifacts", "set_terminated"])
def test_an_upload_cut_off_after_any_step_is_completed_not_doubled(here, monkeypatch, step):
    real = getattr(MlflowClient, step)

    def then_interrupt(*arguments, **options):
        real(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, step, then_interrupt)
        here(*scripted("replica=0,1"), code=130)
    here("resume")
    assert_one_finished_run_each(here, 2)
    assert all("latency_ms" in here.artifact(run, "samples.csv") for run in here.runs())


@pytest.mark.slow
@pytest.mark.parametrize("is_listening", [False, True], ids=["refuses", "never answers"])
def test_a_dead_server_is_told_before_anything_is_measured(here, monkeypatch, is_listening):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "2")
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", port := free_port()))
        if is_listening:
            mute.listen()
        done = here(*scripted(f"mlflow.tracking_uri=http://127.0.0.1:{port}"), code=1)
    assert f"127.0.0.1:{port} failed: it does not answer" in done.err
    assert not here.sweeps()


@pytest.mark.slow
def test_measuring_outlives_the_server(here, tmp_path, empty_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    (tmp_path / "server").mkdir()
    shutil.copy(empty_store, tmp_path / "server")
    server = Server(tmp_path / "server")
    killer = threading.Thread(
        target=lambda: wait_until(lambda: here.results()[1:]) and server.stop()
    )
    try:
        killer.start()
        arguments = scripted("batch=1,2,3,4", f"mlflow.tracking_uri={server.uri}", call_ms=50)
        done = here(*arguments, code=1)
        killer.join()
        assert "Measuring goes on" in done.text and "resume" in done.text
        assert len(here.results()) == 4
        server.start()
        assert "0 of 4 cells to measure" in here("resume").err
        assert_one_finished_run_each(here, 4, server.uri)
    finally:
        server.stop()


@pytest.mark.slow
def test_eight_sweeps_at_once_on_a_new_store(tmp_path):
    here = Place(tmp_path)
    try:
        arguments = scripted("batch=1,2", diary=tmp_path / "diary", call_ms=40)
        drivers = [here.start(*arguments) for _ in range(8)]
        outputs = [driver.communicate()[0] for driver in drivers]
    finally:
        here.close()
    assert [driver.returncode for driver in drivers] == [0] * 8, outputs
    assert len(here.sweeps()) == 8 and here.statuses() == ["ok"] * 16
    assert len({run.info.experiment_id for run in here.all_runs()}) == 1
    calls = [line.split() for line in (tmp_path / "diary").read_text().splitlines()]
    assert len([driver for driver, _ in itertools.groupby(call[0] for call in calls)]) == 8
    assert any("Waiting for another sweep" in output for output in outputs)


@pytest.mark.slow
def test_a_full_disk_names_the_file_and_keeps_the_rest(here, monkeypatch):
    real = files._write

    def until_full(path, data):
        if "2x8" in str(path) and "-r1" in str(path):
            real(path, data[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(files, "_write", until_full)
        done = here(*scripted("batch=1,2", "replica=0,1"), code=1)
    assert "scripted-eager-r1/config.yaml: No space left on device" in done.err
    assert len(here.results()) == 2 and not list(here.sweeps()[0].rglob("*.partial"))
    here("resume", "--trust")
    assert_one_finished_run_each(here, 4)


@pytest.mark.slow
def test_a_write_that_the_kernel_refuses_is_a_message(here):
    here(*scripted())  # so that the store needs no further writes before the plan's
    driver = here.start(
        *scripted("batch=range(1,3000)"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000)),
    )
    output, _ = driver.communicate()
    assert driver.returncode == 1 and "sweep.json: File too large" in output
    assert "Traceback" not in output


def test_an_unwritable_folder_is_named(here, tmp_path):
    (tmp_path / "multirun").touch()  # rights would not stop root
    assert f"cannot create {tmp_path}/multirun" in here(*scripted(), code=1).err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["result.json", "samples.csv", "config.yaml"])
def test_a_truncated_file_is_named_and_its_workload_measured_again(here, name):
    here(*scripted("batch=1,2", "replica=0,1"))
    before = [run.info.run_id for run in here.runs()]
    path = here.results()[-1].with_name(name)
    path.write_bytes(path.read_bytes()[:40])
    assert f"{path} is damaged" in here("resume", "--trust").err
    assert_one_finished_run_each(here, 4)
    after = [run.info.run_id for run in here.runs()]
    assert after[:2] == before[:2] and not set(after[2:]) & set(before)
    assert len(list(here.sweeps()[0].glob("damaged/*/*/result.json"))) == 2

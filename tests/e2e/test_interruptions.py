"""What was measured survives a pause, a closed pipe, and a failure in a later set of processes."""

import json
import signal
import subprocess
import time

import psutil
import pytest
from place import free_port, is_alive, scripted, wait_until


def processes_in(here, run):
    return [line.split(",")[0] for line in here.artifact(run, "samples.csv").splitlines()[1:]]


@pytest.fixture
def cut_off(here):
    """Killed while the third of three sets of two workers was loading."""
    (loads := here.folder / "loads").mkdir()
    grid = "replica=0,1", "batch=1,2", "measure.processes=3", "mlflow.tags.pr=1"
    driver = here.start(*scripted(*grid, loads=loads, fails_at_load=5, load_fault="hang"))
    wait_until(lambda: len(list(loads.iterdir())) == 5)
    driver.kill()
    driver.wait()
    return here.sweeps()[0]


@pytest.mark.slow
def test_resume_goes_on_from_the_sets_that_were_finished(here, cut_off):
    kept = [path.read_text() for path in sorted(cut_off.glob("results/*/*/*/*/samples.csv"))]
    assert len(kept) == 4 and not here.results()
    assert "4 finished sets" in here("resume", "--trust").err
    assert len(list((here.folder / "loads").iterdir())) == 7
    for run, earlier in zip(here.runs(), kept, strict=True):
        assert here.artifact(run, "samples.csv").startswith(earlier)
        assert processes_in(here, run) == ["0"] * 8 + ["1"] * 8 + ["2"] * 8
        assert (run.data.tags["paired"], run.data.tags["pr"]) == ("true", "1")
        assert "not applied" not in run.data.tags.get("warnings", "")
    assert len(json.loads(here.runs()[1].data.tags["process_speedups"])) == 3
    assert not (cut_off / "results/unfinished").exists()


@pytest.mark.slow
def test_saved_sets_are_held_to_the_same_versions_and_are_not_used_if_damaged(
    here, cut_off, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("SCRIPTED_VERSION", "2.0")
        assert "version.scripted" in here("resume", "--trust", code=2).err
    (path := min(cut_off.glob("results/*/*/*/*/samples.csv"))).write_text("0,0,0.001")
    assert f"{path} is damaged" in here("resume", "--trust").err
    assert [run.data.metrics["samples"] for run in here.runs()] == [24] * 4


@pytest.mark.slow
def test_a_failure_in_the_last_set_is_told_and_keeps_the_earlier_ones(here):
    (loads := here.folder / "loads").mkdir()
    here(*scripted("replica=0,1", "measure.processes=3", loads=loads, fails_at_load=6), code=1)
    good, failed = here.runs()
    assert here.statuses() == ["ok", "crashed"] and good.data.metrics["samples"] == 24
    assert "in set 3 of processes, after 2 good ones" in failed.data.tags["reason"]
    assert processes_in(here, failed) == ["0"] * 8 + ["1"] * 8
    assert len(json.loads(failed.data.tags["process_medians_ms"])) == 2


@pytest.mark.slow
@pytest.mark.parametrize("with_workers", [False, True], ids=["ctrl-z", "suspended job"])
def test_a_pause_is_neither_a_timeout_nor_a_slow_call(here, with_workers):
    diary, grid = here.folder / "diary", ("measure.timeout=3", "measure.samples=6")
    driver = psutil.Process(here.start(*scripted(*grid, diary=diary, call_ms=300)).pid)
    wait_until(lambda: diary.exists() and len(diary.read_text().splitlines()) >= 3)
    time.sleep(0.1)
    stopped = [driver, *(driver.children() if with_workers else ())]
    for number in (signal.SIGSTOP, signal.SIGCONT):
        for process in stopped:
            process.send_signal(number)
        time.sleep(5 * (number == signal.SIGSTOP))
    assert driver.wait() == 0
    (run,) = here.runs()
    samples = here.artifact(run, "samples.csv").splitlines()[1:]
    assert len(samples) == 6 and max(float(line.split(",")[2]) for line in samples) < 5000


@pytest.mark.slow
@pytest.mark.charts
@pytest.mark.parametrize("stderr", [subprocess.STDOUT, subprocess.DEVNULL], ids=["2>&1", "stdout"])
def test_a_reader_that_leaves_costs_no_result(here, stderr):
    driver = here.start(*scripted("batch=1,2"), stderr=stderr)
    driver.stdout.close()
    assert driver.wait() == 0 and here.statuses() == ["ok", "ok"]
    (summary,) = (run for run in here.all_runs() if "kind" in run.data.tags)
    assert here.artifact(summary, "report.html") == (here.sweeps()[0] / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_the_ui_takes_its_servers_along_however_it_ends(here, number):
    ui = here.start(
        "ui",
        f"--port={free_port()}",
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    assert "MLflow: http" in ui.stdout.readline()
    servers = psutil.Process(ui.pid).children(recursive=True)
    assert servers
    ui.send_signal(number)
    wait_until(lambda: not any(is_alive(server.pid) for server in servers), 10)

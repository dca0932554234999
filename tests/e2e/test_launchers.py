"""Heats as jobs. benchmarks/cluster.py does the same on a real Slurm."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest
from place import is_alive, scripted, wait_until

from duelbench.config.launcher import Launcher
from duelbench.config.planning import plan_sweep
from duelbench.measure.host import machine
from duelbench.store.folder.creating import create_sweep
from duelbench.store.folder.sweep_folder import Origin
from duelbench.sweep.launchers.order import Order

local_launchers = pytest.mark.parametrize("name", ["joblib", "submitit_local"])


def two_heats(name, *overrides, **script):
    grid = "model.name=first,second", "replica=0,1", "batch=1,2"
    return scripted(*grid, f"hydra/launcher={name}", *overrides, **script)


def orders(here):
    paths = sorted(here.sweeps()[0].glob("jobs/*/*.json"))
    return [len(Order(path).read()[0]) for path in paths]


def job_of(pids):
    return psutil.Process(int(wait_until(lambda: list(pids.iterdir()))[0].name)).parent()


@pytest.mark.slow
@local_launchers
def test_each_heat_is_one_job_and_jobs_never_time_at_once(here, tmp_path, name):
    here(*two_heats(name, diary=tmp_path / "diary"))
    assert here.statuses() == ["ok"] * 8 and orders(here) == [2, 2]
    assert {run.data.tags["paired"] for run in here.runs()} == {"true"}
    assert {run.data.params["threads"] for run in here.runs()} == {str(machine.usable_cores())}
    calls = [line.split() for line in (tmp_path / "diary").read_text().splitlines()]
    jobs = [int(call[0]) for call in sorted(calls, key=lambda call: float(call[2]))]
    assert jobs == sorted(jobs, key=jobs.index) and len(set(jobs) - {os.getpid()}) == 2


@pytest.mark.slow
@local_launchers
def test_a_job_that_dies_costs_its_heat_and_resume_submits_only_that(here, tmp_path, name):
    (pids := tmp_path / "pids").mkdir()
    driver = here.start(*two_heats(name, pids=pids, load_ms=500))
    job_of(pids).kill()
    output, _ = driver.communicate(timeout=120)
    assert driver.returncode == 1 and "with 4 cell(s) not measured" in output
    assert here.statuses() == ["ok"] * 4
    here("resume", "--trust")
    assert here.statuses() == ["ok"] * 8 and orders(here) == [2, 2, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "number"), [("joblib", signal.SIGTERM), ("submitit_local", signal.SIGKILL)]
)
def test_local_jobs_end_with_their_driver(here, tmp_path, name, number):
    (pids := tmp_path / "pids").mkdir()
    driver = here.start(*two_heats(name, pids=pids, load_ms=600_000), stdout=subprocess.DEVNULL)
    job_of(pids)
    family = psutil.Process(driver.pid).children(recursive=True)
    driver.send_signal(number)
    wait_until(lambda: not any(is_alive(process.pid) for process in family), 30)
    assert not here.results()


@pytest.mark.slow
def test_a_signal_to_a_whole_job_is_not_saved_as_a_crash(here, tmp_path):
    (pids := tmp_path / "pids").mkdir()
    driver = here.start(*scripted("hydra/launcher=joblib", pids=pids, load_ms=600_000))
    job = job_of(pids)
    (worker,) = (one for one in job.children() if "duelbench.worker.serving.serve" in one.cmdline())
    for process in job.children():
        process.terminate()
    wait_until(lambda: not psutil.pid_exists(worker.pid))
    job.terminate()
    assert driver.wait(120) == 1 and not here.results()
    wait_until(lambda: not list(here.sweeps()[0].glob("scratch/*/*")), 10)


@pytest.mark.slow
def test_a_node_needs_no_mlflow_and_checks_its_own_versions(here, tmp_path, monkeypatch):
    here(*scripted("batch=1,2"))
    shutil.rmtree(here.results()[-1].parents[1])
    (tmp_path / "mlflow.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("SCRIPTED_VERSION", "2.0")
    assert "1.0 -> 2.0" in here("resume", "--trust", "hydra/launcher=joblib", code=1).err
    assert "Job 0" in here("resume", "--trust", "--allow-mixed", "hydra.launcher.n_jobs=1").err
    assert here.statuses() == ["ok", "ok"] and orders(here) == [1, 1]


@pytest.mark.slow
def test_mixed_hardware_is_pointed_out(here, monkeypatch):
    assert "different hardware" not in here(*scripted("batch=1,2")).text
    shutil.rmtree(here.results()[-1].parents[1])
    monkeypatch.setitem(machine.facts(), "hardware.cpu", "another")
    assert "different hardware" in here("resume", "--trust", "--allow-mixed").text


@pytest.mark.parametrize(
    "options",
    [
        {"setup": ["touch x"]},
        {"teardown": ["touch x"]},
        {"comment": "a\ntouch x"},
        {"additional_parameters": {"wrap": "touch x"}},
    ],
)
def test_a_stored_launcher_runs_commands_only_with_consent(here, options):
    plan = plan_sweep(["model=tiny-bert"]).plan
    create_sweep("sweep", plan, Origin("duelbench"), Launcher("submitit_slurm", options))
    refusal = here("resume", "sweep", code=2).err
    assert "touch x" in refusal and "--trust" in refusal


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ("hydra/launcher=slurm", "hydra/launcher=basic"),
        ("hydra/launcher=slurm hydra.launcher.nodes=2", "one task on one node"),
        ("hydra/launcher=slurm hydra.launcher.timeout_min=0", "timeout_min=0"),
        ("hydra/launcher=slurm hydra.launcher.submitit_folder=/logs", "hydra.sweep.dir"),
        ("hydra/launcher=slurm hydra.launcher.partiton=a", "partiton"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=0", "n_jobs=0"),
        ("hydra.launcher._target_=some.RayLauncher", "submitit_slurm"),
    ],
)
def test_a_launcher_that_cannot_work_is_refused_first(here, monkeypatch, overrides, advice):
    monkeypatch.setenv("PATH", "")
    assert advice in here(*overrides.split(), code=2).err
    assert not here.sweeps()


@pytest.mark.slow
def test_a_jobs_cpus_and_memory_are_respected(here, monkeypatch):
    granted_mb = psutil.Process().memory_info().rss // 2**20 + 900
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", str(granted_mb))
    monkeypatch.setattr(machine, "facts", machine.facts.__wrapped__)
    here(*scripted("replica=0,1", "batch=1,20", "measure.samples=2", model_mb=450, mb_per_row=40))
    runs = here.runs()
    assert here.statuses() == ["ok", "ok", "oom", "oom"]
    assert (runs[1].data.params["threads"], runs[1].data.tags["paired"]) == ("1", "false")
    assert runs[1].data.tags["hardware.cores"] == "1"

"""What a user is told when a cluster's node does not see the submitter's files."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from duelbench.config.launcher import Launcher
from duelbench.config.planning import plan_sweep
from duelbench.errors import BadInput
from duelbench.store.folder.creating import create_sweep
from duelbench.store.folder.sweep_folder import Origin
from duelbench.sweep.launchers import watch
from duelbench.sweep.launchers.order import write_orders
from duelbench.sweep.launchers.queue import Queue, State
from duelbench.sweep.launchers.visibility import check_node_sees

ON_DATA = ["checkpoint=local/model", "task=predict", "data=local/rows.csv"]
BACKEND = "name: mine\n_target_: mine.Backend\nmodes:\n  none: eager\n"


@pytest.fixture
def local(tmp_path, monkeypatch):
    """A folder with one of each thing that a config can name by its path."""
    monkeypatch.chdir(tmp_path)
    local = tmp_path / "local"
    (local / "model").mkdir(parents=True)
    (local / "model/config.json").write_text('{"model_type": "bert"}')
    (local / "rows.csv").write_text("text\na good film\na bad film\n")
    (local / "python").symlink_to(sys.executable)
    (local / "framework").mkdir()
    (local / "framework/mine.yaml").write_text(BACKEND)
    (local / "mine.py").touch()
    return local


def sweep_of(*overrides):
    plan = plan_sweep(list(overrides)).plan
    return create_sweep("sweep", plan, Origin("duelbench"), Launcher("submitit_slurm"))


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (ON_DATA, "data={}/rows.csv"),
        (ON_DATA, "checkpoint={}/model"),
        (["module=net:build", "inputs=net:example", "module_dir=local"], "module_dir={}"),
        (["model=tiny-bert", "python=local/python"], "python={}/python"),
        (["model=tiny-bert", "framework=mine"], "framework.path={}"),
    ],
)
def test_a_path_that_the_node_lacks_is_named_once(local, overrides, named):
    cells = plan_sweep([*overrides, "batch=1,2"], config_dirs=[str(local)]).plan.cells
    check_node_sees(cells)
    shutil.rmtree(local)
    with pytest.raises(BadInput, match=socket.gethostname()) as refusal:
        check_node_sees(cells)
    assert str(refusal.value).count(f"cannot see {named.format(local)}") == 1


def test_a_hub_id_and_the_sample_data_are_no_paths(local):
    check_node_sees(plan_sweep(["checkpoint=org/name", "task=predict", "data=sample"]).plan.cells)


def test_other_data_at_the_same_path_is_refused(local):
    cells = plan_sweep(ON_DATA).plan.cells
    (local / "rows.csv").write_text("text\nan older copy\n")
    with pytest.raises(BadInput, match="other contents in data="):
        check_node_sees(cells)


def test_a_job_does_not_go_on_in_the_folder_that_slurm_fell_back_to(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_SUBMIT_DIR", str(tmp_path / "project"))
    monkeypatch.chdir(tmp_path)  # as with Slurm's --chdir
    check_node_sees([])
    monkeypatch.setattr(os, "getcwd", lambda: "/tmp")
    with pytest.raises(BadInput, match=f"cannot see the working folder {tmp_path}/project"):
        check_node_sees([])


def test_a_job_without_its_files_leaves_its_cells_for_resume(local):
    sweep = sweep_of(*ON_DATA)
    races = tuple(sweep.read().unfinished)
    (order,) = write_orders(sweep.jobs, [races], "heat")
    shutil.rmtree(local)
    assert subprocess.run(order.command(is_local=False)).returncode == 1
    assert f"cannot see data={local}/rows.csv" in order.log.read_text()
    assert tuple(sweep.read().unfinished) == races


class FailingQueue(Queue):
    """Its one job fails at once, and leaves these files beside its order."""

    def __init__(self, logs: dict[str, str]) -> None:
        self._logs = logs
        self._states = {}

    def submit(self, orders, gpus):
        (order,) = orders
        self._states[order] = State("7", "failed", is_over=True)
        for name, text in self._logs.items():
            Path(order.path.parent, name).write_text(text)

    def states(self):
        return self._states

    def cancel(self):
        pass


@pytest.mark.parametrize(
    ("logs", "shown"),
    [
        ({}, "its node cannot see or write"),
        ({"7_0_log.err": "execve(): python: No such file", "7_0_log.out": "starting"}, "execve()"),
        ({"7_0_log.out": "module: not found"}, "module: not found"),
        ({"0.log": "", "7_0_log.err": "submitit's traceback of a kill"}, "Its logs are in"),
        ({"0.log": "Error: its own words", "7_0_log.err": "Traceback"}, "its own words"),
    ],
)
def test_the_submitter_says_why_a_job_failed(local, monkeypatch, logs, shown):
    monkeypatch.setattr(watch, "_queue_for", lambda launcher, sweep: FailingQueue(logs))
    sweep = sweep_of("model=tiny-bert")
    lines = []
    watcher = watch.Watch(sweep, say=lines.append, on_race=print, on_idle=lambda: None)
    watcher.run(sweep.read().unfinished, "heat")
    assert shown in lines[1]

"""What Slurm is asked for, and what is made of a scripted controller's answers."""

import os

import pytest

from duelbench.config.launcher import changed
from duelbench.config.planning import plan_sweep
from duelbench.errors import BadInput, DuelbenchError
from duelbench.sweep.launchers import slurm_queue
from duelbench.sweep.launchers.order import Order
from duelbench.sweep.launchers.queue import State
from duelbench.sweep.launchers.slurm_queue import SlurmQueue, with_gpus


def test_the_preset_asks_for_whole_nodes_and_runs_no_code():
    launcher = plan_sweep(["hydra/launcher=slurm", "hydra.launcher.partition=big"]).launcher
    assert launcher.is_remote and launcher.options["partition"] == "big"
    assert launcher.options["additional_parameters"] == {"exclusive": True, "mem": 0}
    assert launcher.choices_of_code() == []
    longer = changed(launcher, ["hydra.launcher.timeout_min=5"], [])
    assert longer.options == launcher.options | {"timeout_min": 5}
    with pytest.raises(BadInput, match="Did you mean timeout_min"):
        changed(launcher, ["hydra.launcher.timeout=5"], [])


@pytest.mark.parametrize(
    ("options", "gpus", "asked"),
    [
        ({"gpus_per_node": None}, 2, 2),
        ({}, 0, None),
        ({"gpus_per_node": 4}, 1, 4),
        ({"gres": "gpu:a100:1"}, 1, None),
        ({"additional_parameters": {"gpus-per-task": 1}}, 1, None),
    ],
)
def test_gpus_are_asked_for_unless_the_user_has(options, gpus, asked):
    assert with_gpus(options, gpus).get("gpus_per_node") == asked


@pytest.fixture
def squeue(tmp_path, monkeypatch):
    """Plays a controller that answers with the given lines, or not at all."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm_queue, "_LONGEST_PAUSE_S", 0)

    def answer(*lines, code=0):
        (tmp_path / "answer").write_text("".join(f"{line}\n" for line in lines))
        (tmp_path / "squeue").write_text(f"#!/bin/sh\ncat '{tmp_path}/answer'\nexit {code}\n")
        (tmp_path / "squeue").chmod(0o755)

    return answer


def test_jobs_are_found_by_their_scripts_and_are_over_once_slurm_forgets_them(tmp_path, squeue):
    jobs = tmp_path / "a | b" / "jobs"
    squeue(
        f"7_1|PENDING|Resources|{jobs}/0/.submission.sh",
        f"7_0|COMPLETED|None|{jobs}/0/.submission.sh",
        f"8|RUNNING|None|{jobs}/1/.submission.sh",
        f"9|RUNNING|None|{tmp_path}/other/jobs/0/.submission.sh",
    )
    queue = SlurmQueue({}, jobs)
    assert queue.states() == {
        Order(jobs / "0/1.json"): State("7_1", "pending (Resources)"),
        Order(jobs / "1/0.json"): State("8", "running"),
    }
    squeue(f"8|NODE_FAIL|None|{jobs}/1/.submission.sh")
    assert [(state.text, state.is_over) for state in queue.states().values()] == [
        ("gone from the queue", True),
        ("node_fail", True),
    ]


def test_a_silent_controller_is_waited_for_but_not_for_ever(tmp_path, squeue, monkeypatch):
    squeue(f"8|RUNNING|None|{tmp_path}/0/.submission.sh")
    before = (queue := SlurmQueue({}, tmp_path)).states()
    squeue(code=1)
    assert queue.states() == before != {}
    with pytest.raises(DuelbenchError, match="squeue failed"):
        SlurmQueue({}, tmp_path).states()
    monkeypatch.setattr(slurm_queue, "_PATIENCE_S", 0)
    with pytest.raises(DuelbenchError, match="may still run"):
        queue.states()

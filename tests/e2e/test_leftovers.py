"""The user's rows stay in no file and no message, however a command ends."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import tiny_heads
from place import children_running, scripted, wait_until

from duelbench.config.planning import plan_sweep
from duelbench.core.cells import Cell
from duelbench.core.keys import Settings, Setup, Workload
from duelbench.deploy import checking
from duelbench.deploy.target import filling, free_folder
from duelbench.errors import BadInput
from duelbench.measure.measuring import Observer, measure, open_pool
from duelbench.measure.workers.process import Failure, Limits

#: Holds what an export holds halfway through: a pool's folder, and a hidden one in its target.
EXPORTING = """
import sys, time
from pathlib import Path
from duelbench.deploy.target import filling
from duelbench.core.keys import Settings
from duelbench.measure.measuring import Observer, open_pool

with open_pool(Settings(), Observer(), None) as pool, filling(Path("deploy")) as partial:
    for folder in (pool.scratch, partial):
        (folder / "rows").write_text("a private row")
    print("halfway", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def exporting(tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    process = subprocess.Popen(
        [sys.executable, "-c", EXPORTING],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        process_group=0,
    )
    assert process.stdout.readline() == b"halfway\n" and len(rows_under(tmp_path)) == 2
    yield process
    process.kill()
    process.wait()


def rows_under(folder):
    return [Path(place, "rows") for place, _, names in os.walk(folder) if "rows" in names]


@pytest.mark.slow
def test_sigkill_to_the_whole_group_leaves_nothing(exporting, tmp_path):
    with pytest.raises(BadInput, match="another command is writing"):
        free_folder(tmp_path / "deploy")
    with open_pool(Settings(), Observer(), None):  # which must not take it for abandoned
        assert len(rows_under(tmp_path)) == 2
    os.killpg(exporting.pid, signal.SIGKILL)
    wait_until(lambda: not os.listdir(tmp_path / "tmp") + os.listdir(tmp_path / "deploy"), 10)


@pytest.mark.slow
def test_what_a_power_cut_leaves_goes_with_the_next_command_and_nothing_else(exporting, tmp_path):
    for janitor in psutil.Process(exporting.pid).children():
        janitor.kill()
    exporting.kill()
    exporting.wait()
    (mine := tmp_path / "tmp" / "duelbench-mine").mkdir()
    (mine / ".in-use").write_text("mine")
    assert len(rows_under(tmp_path)) == 2
    with open_pool(Settings(), Observer(), None), filling(free_folder(tmp_path / "deploy")) as new:
        (new / "predict.py").touch()
    assert os.listdir(tmp_path / "deploy") == ["predict.py"]
    assert os.listdir(tmp_path / "tmp") == [mine.name] and (mine / ".in-use").exists()


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_inputs_in_its_folder(here):
    driver = here.start(*scripted("batch=2", fault="hang"))
    wait_until(lambda: list(here.folder.glob("multirun/**/*-checked.npz")))
    driver.kill()
    (scratch,) = here.folder.glob("multirun/*/*/scratch/sweep-*")
    wait_until(lambda: not os.listdir(scratch), 10)


@pytest.mark.slow
def test_no_temporary_file_holds_a_rows_text(tmp_path):
    """Looked for whenever the driver waits for a process, since a kill may come at any time."""
    (rows := tmp_path / "rows.txt").write_text("ba de Secret\nfo gu Secret\n" * 2)
    keys = [f"checkpoint={tiny_heads.home()}/classifier", "task=predict", f"data={rows}"]
    plan = plan_sweep([*keys, "measure.samples=1", f"lock_dir={tmp_path}/locks"]).plan
    seen = {}

    class Looking(Observer):
        def working(self, _):
            for path in filter(Path.is_file, (tmp_path / "scratch").rglob("*")):
                with contextlib.suppress(FileNotFoundError):
                    seen[path] = seen.get(path) or b"Secret" in path.read_bytes()

    ((found,),) = measure(plan.cells, plan.settings, Looking(), tmp_path / "scratch")
    assert found.status == "ok" and any(path.suffix == ".npz" for path in seen)
    assert [path.name for path, has_text in seen.items() if has_text] == []


@pytest.mark.parametrize(
    ("program", "told"),
    [
        ("raise KeyError(input())", "KeyError, whose message is left out"),
        ("raise ValueError('cannot read\\n' + input())", "ValueError, whose message is left out"),
        ("raise SystemExit('Error: line 1: ' + input())", "Error: line 1, whose message is left"),
        ("raise SystemExit(input())", "an error, whose message is left out"),
        ("import onnxruntime_gpu", "No module named 'onnxruntime_gpu'"),
        ("print(input()[1:])", "printed more than JSON"),
    ],
)
def test_a_script_that_fails_its_check_is_quoted_only_where_no_row_can_be(tmp_path, program, told):
    (script := tmp_path / "predict.py").write_text(program)
    with pytest.raises(Failure, match=told) as failed:
        checking.printed_by(
            script, ["Ms Secret has gout"], Cell(Workload(), Setup()), Limits(60, 1, 1)
        )
    assert "Secret" not in failed.value.reason + failed.value.log
    assert os.listdir(tmp_path) == ["predict.py"]


@pytest.mark.slow
def test_a_script_that_hangs_is_ended(tmp_path):
    (script := tmp_path / "predict.py").write_text("import time; time.sleep(600)")
    with pytest.raises(Failure, match=r"no answer in 0\.5 s"):
        checking.printed_by(script, ["a row"], Cell(Workload(), Setup()), Limits(0.5, 1, 1))
    assert not children_running(script)

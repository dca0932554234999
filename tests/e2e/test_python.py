"""``duelbench.run``, and the measuring function below it."""

import asyncio
import importlib
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from place import PRESETS, children_running, scripted

import duelbench
from duelbench.config.planning import plan_sweep
from duelbench.measure.measuring import measure


@pytest.mark.slow
def test_run_returns_the_sweeps_rows_failures_too(here, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as in a notebook, which cannot redraw a bar
    handler, locks = signal.getsignal(signal.SIGTERM), f"lock_dir={here.folder}/locks"
    cells = duelbench.run(*scripted("batch=1,2", "hydra.sweep.dir=s", locks, fault="bad_shape"))
    assert list(zip(cells.batch, cells.status, strict=True)) == [(1, "ok"), (2, "error")]
    assert cells.equals(duelbench.load_results("s")) and here.statuses() == ["ok", "error"]
    printed = capsys.readouterr()
    assert (
        "[2/2]" in printed.err and printed.out == "" and signal.getsignal(signal.SIGTERM) is handler
    )


@pytest.mark.slow
def test_run_works_in_threads_and_inside_an_event_loop_as_in_a_notebook(here):
    def run(batch):
        return duelbench.run(*scripted(f"batch={batch}", f"lock_dir={here.folder}/locks"))

    async def cell():
        return run(3)

    with ThreadPoolExecutor() as pool:
        frames = [*pool.map(run, (1, 2)), asyncio.run(cell())]
    assert [(list(f.batch), list(f.status)) for f in frames] == [([n], ["ok"]) for n in (1, 2, 3)]


@pytest.mark.parametrize("word", ["batch=0", "--nonsense", "--dry-run", "resume", 3])
def test_bad_input_raises(here, word):
    with pytest.raises(duelbench.BadInput):
        duelbench.run(word)
    assert not here.sweeps()


def test_the_documented_functions_are_not_replaced_by_modules_of_their_names():
    """Python makes each imported module an attribute of its package."""
    for module in pkgutil.iter_modules(duelbench.__path__):
        if module.name != "__main__":  # which would run a sweep
            importlib.import_module(f"duelbench.{module.name}")
    for name in ("run", "tune", "load_results"):
        assert getattr(duelbench, name) is getattr(duelbench.api, name)


def plan(tmp_path, *overrides):
    arguments = scripted(*overrides, f"lock_dir={tmp_path}/locks")[2:]
    return plan_sweep(arguments, [str(PRESETS)]).plan


@pytest.mark.slow
def test_measuring_gives_samples_and_neither_prints_nor_leaves_a_file(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    planned = plan(tmp_path, "replica=0,1", "batch=2,1")
    races = list(measure(planned.cells, planned.settings))
    assert [[one.cell.workload.batch for one in race] for race in races] == [[1, 1], [2, 2]]
    assert {(one.status, len(one.samples)) for race in races for one in race} == {("ok", 8)}
    assert capfd.readouterr() == ("", "") and os.listdir() == ["locks"]


@pytest.mark.slow
def test_closing_it_early_ends_the_workers(tmp_path):
    planned = plan(tmp_path, "batch=1,2")
    races = measure(planned.cells, planned.settings)
    next(races)
    assert len(children_running("boot.py")) == 1
    races.close()
    assert not children_running("boot.py")


CALLER = """
import gc, logging, os, signal, sys
import duelbench

logging.basicConfig(filename="own.log", filemode="w", level=logging.INFO)
logging.disable(logging.DEBUG)
logging.getLogger("sqlalchemy.engine").setLevel(logging.ERROR)
gc.disable()
gc.set_threshold(123)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

def state():
    loggers = map(logging.getLogger, ["", "own", "sqlalchemy.engine"])
    return {
        "loggers": [(one.level, [*one.handlers], one.propagate, one.disabled) for one in loggers],
        "disabled": logging.root.manager.disable,
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "process": (sys.stdout, sys.stderr, os.getcwd(), signal.getsignal(signal.SIGTERM)),
        **os.environ,
    }

before = state()
duelbench.run(*sys.argv[1:])
assert len(duelbench.load_results(filter="tags.status = 'ok'")) == 1
changed = {name: now for name, now in state().items() if now != before.get(name)}
assert not changed, changed
logging.getLogger("own").info("still heard")
"""


@pytest.mark.slow
def test_the_caller_keeps_its_logging_its_collector_and_its_variables(tmp_path):
    """In a new process and with a new store, since MLflow's import and migrations meddle too."""
    command = [sys.executable, "-c", CALLER, *scripted(f"lock_dir={tmp_path}/locks")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "own.log").read_text() == "INFO:own:still heard\n"

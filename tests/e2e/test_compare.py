"""``duelbench compare`` on stored sweeps."""

import shutil
import sys

import pytest
from place import scripted
from synthetic import sweep_in

GATE = "--fail-slower-than=10%"
GRID = "batch=1,2 measure.processes=6"


def by_batch(*values):
    return lambda cell: values[cell.workload.batch - 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grid", "old", "new", "code", "said"),
    [
        (GRID, (10, 20), (10, 20), 0, "Passed"),
        (GRID, (10, 20), (10, 21.3), 0, "1 slower"),
        (GRID, (10, 20), (5, 20), 0, "1 faster"),
        (GRID, (10, 20), (10, 30), 1, "1.50x"),
        (GRID, (10, 20), (10, 22), 3, "Cannot tell"),
        (GRID, (10, 20), (10, "oom"), 1, "oom status FAIL"),
        (GRID, (10, "too_long"), (10, "error"), 1, "Failed"),
        (GRID, (10, "oom"), (10, "oom"), 3, "1 of 2 cells did not run on both sides"),
        (GRID, (10, "too_long"), (10, "too_long"), 0, "unchanged skipped"),
        (GRID, (10, "oom"), (10, 20), 0, "Passed"),
        (GRID, (10, "crashed"), (10, "crashed"), 3, "Cannot tell"),
        (GRID, ("oom", "oom"), ("oom", "oom"), 3, "Cannot tell"),
        ("batch=1,2", (10, 20), (10, 20), 3, "measure.processes=6"),
        ("batch=1,2", (10, 20), (10, 60), 3, "python=old,new"),
    ],
)
def test_the_gate(here, grid, old, new, code, said):
    sweep_in("old", grid, by_batch(*old), noise=0.005, seed=1)
    sweep_in("new", grid, by_batch(*new), noise=0.005, seed=2)
    assert said in here("compare", "old", "new", GATE, code=code).text
    assert "gate" not in here("compare", "old", "new").out


@pytest.mark.slow
def test_a_missing_cell_fails_and_an_added_one_does_not(here):
    sweep_in("both", GRID)
    sweep_in("one", "batch=1 measure.processes=6", seed=1)
    assert "missing FAIL" in here("compare", "both", "one", GATE, code=1).text
    assert "1 added" in here("compare", "one", "both", GATE).text


@pytest.mark.slow
def test_an_unfinished_old_sweep_cannot_pass(here):
    old = sweep_in("old", GRID)
    sweep_in("new", GRID, seed=1)
    shutil.rmtree(old.folder_of(old.plan.cells[1:]))
    assert "have no result" in here("compare", "old", "new", GATE, code=3).text


@pytest.mark.slow
@pytest.mark.parametrize(("new_tf_ms", "code"), [(50, 0), (75, 1), ("error", 1)])
def test_a_sweep_over_interpreters_gates_each_setup_against_its_twin(
    here, tmp_path, new_tf_ms, code
):
    (tmp_path / "python").symlink_to(sys.executable)

    def latency(cell):
        is_tf = cell.setup.framework == "tf"
        return (new_tf_ms if cell.setup.interpreter else 50) if is_tf else 100

    sweep_in("s", f"framework=torch,tf python={sys.executable},./python", latency)
    assert "tf-graph-py2" in here("compare", "s", GATE, code=code).text


@pytest.mark.slow
def test_real_sweeps_by_id_from_mlflow_with_what_changed(here, monkeypatch):
    for version, call_ms in (("1.0", 5), ("2.0", 50)):
        monkeypatch.setenv("SCRIPTED_VERSION", version)
        monkeypatch.setenv("SCRIPTED_CALL_MS", str(call_ms))
        here(*scripted("measure.processes=4"))
    old, new = here.runs()
    shutil.rmtree("multirun")
    done = here("compare", old.data.tags["sweep"], new.info.run_id, GATE, code=1)
    assert "version.scripted: 1.0 -> 2.0" in done.out and "1 slower" in done.out


def test_bad_input(here):
    sweep_in("s", GRID)
    assert "Name two sweeps" in here("compare", "s", code=2).err
    assert "the same results" in here("compare", "s", "s", code=2).err
    assert "such as 10%" in here("compare", "s", "s", "--fail-slower-than=0.1", code=2).err

import json
import shutil

import pytest
from place import Place, scripted, wait_until

from duelbench.measure.host import machine
from duelbench.store.folder.sweep_folder import open_sweep


@pytest.fixture
def unfinished(here):
    """Two workloads, of which the second is missing from the folder."""
    here(*scripted("batch=1,2", "replica=0,1"))
    shutil.rmtree(here.results()[-1].parents[1])
    return here.sweeps()[0]


@pytest.mark.slow
def test_a_finished_sweep_is_left_as_it_is_failures_too(here):
    here(*scripted("batch=1,2", fault="kill"), code=1)
    before = [run.to_dictionary() for run in here.runs()]
    assert "0 of 2 cells to measure" in here("resume", code=1).err
    assert [run.to_dictionary() for run in here.runs()] == before


@pytest.mark.slow
def test_the_default_is_the_latest_sweep(here):
    assert "there is no sweep under" in here("resume", code=2).err
    here(*scripted("hydra.sweep.dir=multirun/z/z"))
    here(*scripted("hydra.sweep.dir=multirun/a/a"))
    assert "multirun/a/a:" in here("resume").err


@pytest.mark.slow
def test_a_copied_folder_goes_into_the_store_where_it_now_is(
    unfinished, tmp_path, monkeypatch, capsys, empty_store
):
    (other := tmp_path / "autre machine é").mkdir()
    shutil.copy(empty_store, other)
    shutil.copytree(unfinished, other / "copy")
    monkeypatch.chdir(other)
    there = Place(other, capsys)
    assert "2 of 4 cells to measure" in there("resume", "copy", "--trust").err
    assert there.statuses() == ["ok"] * 4


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["hardware.cpu", "version.scripted"])
def test_other_hardware_or_versions_are_mixed_only_when_told(
    here, unfinished, monkeypatch, changed
):
    if changed == "hardware.cpu":
        monkeypatch.setitem(machine.facts(), changed, "2.0")
    else:
        monkeypatch.setenv("SCRIPTED_VERSION", "2.0")
    refusal = here("resume", "--trust", code=2).err
    assert changed in refusal and "-> 2.0" in refusal and len(here.results()) == 2
    here("resume", "--trust", "--allow-mixed")
    assert [run.data.tags[changed] == "2.0" for run in here.runs()] == [False, False, True, True]


@pytest.mark.slow
def test_a_folders_own_backend_needs_consent(here, unfinished):
    assert "import scripted.Scripted" in here("resume", code=2).err


@pytest.mark.slow
def test_a_refused_resume_leaves_the_files_of_jobs_that_may_be_alive(here, unfinished):
    (scratch := open_sweep(unfinished).scratch).mkdir(parents=True)
    (scratch / "inputs.npz").touch()
    here("resume", code=2)
    assert (scratch / "inputs.npz").exists()
    here("resume", "--trust")
    assert not scratch.parent.exists()


@pytest.mark.slow
def test_a_running_sweep_is_not_resumed_beside_itself(here):
    here.start(*scripted("batch=1,2", fault="hang"))
    wait_until(here.results)
    assert "still being measured" in here("resume", "--trust", code=2).err


@pytest.mark.slow
def test_a_newer_format_or_a_damaged_plan_is_refused_untouched(here, unfinished):
    for path in (here.results()[0], unfinished / "sweep.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
        assert f"{path}: it has format 99" in here("resume", "--trust", code=2).err
    path.write_text("{")
    assert "sweep.json is damaged" in here("resume", code=2).err
    assert len(here.results()) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("name", "before"), [("XLA_FLAGS", None), ("OMP_WAIT_POLICY", "PASSIVE")])
def test_other_tuning_variables_are_mixed_only_when_told(
    here, unfinished, monkeypatch, name, before
):
    monkeypatch.setenv(name, "ACTIVE")
    refusal = here("resume", "--trust", code=2).err
    assert f"{name}=ACTIVE" in refusal and len(here.results()) == 2
    monkeypatch.setenv(name, before) if before else monkeypatch.delenv(name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")  # as a scheduler would
    here("resume", "--trust")

"""Folders get moved, copied and sent around, and experiments renamed."""

import errno
import json
import os
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from place import PRESETS, ROOT, Place, free_port, scripted
from synthetic import published, sweep_in

from duelbench.store import moving
from duelbench.store.folder.finding import remember, store_of, sweep_named
from duelbench.store.folder.sweep_folder import open_sweep
from duelbench.store.mlflow.connection import MlflowClient, connect


def state_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def command_in(run):
    return shlex.split(run.data.tags["mlflow.note.content"].split("`")[1])


def lose_last_race(sweep):
    shutil.rmtree(sorted((sweep / "results").iterdir())[-1])


@pytest.mark.slow
@pytest.mark.charts
@pytest.mark.parametrize("store", ["mlflow.db", "stores/own.db"])
@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree], ids=["mv", "cp -r"])
def test_a_project_works_in_its_new_place_and_leaves_the_old_one_alone(
    tmp_path, monkeypatch, capsys, empty_store, carry, store
):
    old, new, named = tmp_path / "old é", tmp_path / "new place", f"mlflow.tracking_uri={store}"
    shutil.copytree(PRESETS, old / "mine")
    (old / store).parent.mkdir(exist_ok=True)
    shutil.copy(empty_store, old / store)
    monkeypatch.chdir(old)
    Place(old, capsys)("--config-dir=mine", *scripted("batch=1,2", named)[2:])
    lose_last_race(Place(old).sweeps()[0])
    carry(old, new)
    before, there = state_of(old), Place(new, capsys)
    there.uri = f"sqlite:///{new / store}"
    monkeypatch.chdir(new)
    again = command_in(there.runs()[0])  # as a plain MLflow shows it, before duelbench has run
    there("resume", "--trust")
    assert there.statuses() == ["ok", "ok"]
    there(*again[1:], "--trust")
    assert there.statuses() == ["ok"] * 3
    for run in there.all_runs():
        name = "report.html" if "kind" in run.data.tags else "config.yaml"
        assert run.info.artifact_uri.startswith(new.as_uri()) and there.artifact(run, name)
    config = yaml.safe_load(there.artifact(there.runs()[-1], "config.yaml"))
    assert config["framework"]["path"] == str(new / "mine")
    assert state_of(old) == before and old.exists() == (carry is shutil.copytree)


@pytest.mark.slow
def test_no_stored_command_or_config_of_a_copy_leads_to_the_old_project(
    tmp_path, monkeypatch, empty_store
):
    old, new = tmp_path / "it's old", tmp_path / "new"
    old.mkdir()
    shutil.copy(empty_store, old)
    (old / "rows.txt").write_text("A row.\n")
    monkeypatch.chdir(old)
    uri, sweep = (
        Place(old).uri,
        sweep_in(
            tmp_path / "outside", ["batch=1", f"mlflow.tracking_uri={json.dumps(Place(old).uri)}"]
        ),
    )
    remember(sweep)
    typed = ["duelbench", f'mlflow.tracking_uri="{uri}"', f"hydra.sweep.dir={old}/s"]
    typed += ["--output", f"{old}/deploy", f"lock_dir={tmp_path}"]
    published(replace(sweep, origin=replace(sweep.origin, command=shlex.join(typed))), uri)
    (cell,), (summary,) = (
        Place(old).runs(),
        (r for r in Place(old).all_runs() if "kind" in r.data.tags),
    )
    assert command_in(summary)[1:] == [
        'mlflow.tracking_uri="sqlite:///mlflow.db"', "hydra.sweep.dir=s", "--output", "deploy",
        f"lock_dir={tmp_path}",
    ]  # fmt: skip
    in_full = shlex.join(["duelbench", "rerun", cell.info.run_id, f"mlflow.tracking_uri={uri}"])
    MlflowClient(uri).set_tag(cell.info.run_id, "mlflow.note.content", f"`{in_full}`")
    shutil.copytree(old, new)
    monkeypatch.chdir(new)
    connect(Place(new).uri, create=False)
    assert command_in(Place(new).runs()[0]) == command_in(cell)
    assert command_in(cell)[-1] == "mlflow.tracking_uri=sqlite:///mlflow.db"
    assert sweep.store() == uri and store_of(sweep) == Place(new).uri
    config = moving.followed_config({"data": str(old / "rows.txt")}, [(old, new)])
    assert config == {"data": str(new / "rows.txt")}


def test_a_tunes_folder_stands_for_its_last_stage_and_its_deploy_folder_for_its_pick(here):
    decided = ROOT / "tests/stored/format-9/decision.json"
    for stage in ("1-search", "2-confirm", "10-confirm"):
        shutil.copytree(decided.parent, f"tune/{stage}")
    assert sweep_named("tune") == "tune/10-confirm"
    assert (
        here("report", "tune", "--format=markdown").out
        == here("report", decided.parent, "--format=markdown").out
    )
    Path("deploy").mkdir()
    shutil.copy(decided, "deploy")
    assert sweep_named("deploy") == open_sweep(decided.parent).decision().pick.run_id != ""
    shutil.copytree(ROOT / "tests/stored/format-1", "mine/1-first")
    Path("mine/decision.json").write_text("[]")
    assert "mine is no sweep" in here("ui", "mine", code=2).err


@pytest.mark.slow
def test_artifacts_that_were_put_elsewhere_on_purpose_stay_there(here, tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared") / "mlruns"
    MlflowClient(here.uri).create_experiment("duelbench", shared.as_uri())
    here(*scripted())
    client = connect(here.uri, create=False)
    assert client.get_experiment_by_name("duelbench").artifact_location == shared.as_uri()
    assert here.runs()[0].info.artifact_uri.startswith(shared.as_uri())


@pytest.mark.slow
@pytest.mark.charts
def test_the_ui_imports_a_folder_that_came_without_its_store(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "sent")
    before, here = state_of(tmp_path / "sent"), Place(tmp_path)
    try:
        ui = here.start("ui", "sent", f"--port={free_port()}")
        assert "Importing" in ui.stdout.readline() and "report.html" in ui.stdout.readline()
    finally:
        here.close()
    assert here.statuses() == ["ok", "ok", "too_long", "too_long"]
    assert state_of(tmp_path / "sent") == before


@pytest.mark.slow
def test_resume_follows_an_experiment_that_was_renamed(here):
    here(*scripted("batch=1,2"))
    client = MlflowClient(here.uri)
    client.rename_experiment(here.runs()[0].info.experiment_id, "spring")
    lose_last_race(here.sweeps()[0])
    here("resume", "--trust")
    assert len(here.all_runs()) == 3 and not client.get_experiment_by_name("duelbench")


@pytest.mark.slow
@pytest.mark.parametrize("is_on_a_server", [False, True], ids=["sqlite", "server"])
def test_a_copy_that_is_resumed_too_becomes_a_sweep_of_its_own(here, request, is_on_a_server):
    uri = request.getfixturevalue("server").uri if is_on_a_server else here.uri

    def own_runs():
        return [run for run in here.runs(uri) if run.data.tags.get("test") == "copies"]

    here(*scripted("batch=1,2", f"mlflow.tracking_uri={uri}", "mlflow.tags.test=copies"))
    lose_last_race(original := here.sweeps()[0])
    shutil.copytree(original, "copy")
    here("resume", original, "--trust")
    theirs = {run.info.run_id for run in own_runs()}
    assert "goes on as the sweep" in here("resume", "copy", "--trust").err
    for folder in (original, "copy"):
        assert "goes on as" not in here("resume", folder).err
    assert len(runs := own_runs()) == 4 and theirs < {run.info.run_id for run in runs}
    assert len({run.data.tags["sweep"] for run in runs}) == 2


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO, errno.ESTALE, errno.EMFILE])
@pytest.mark.parametrize("name", ["sweep.json", "result.json", "samples.csv"])
def test_a_file_that_cannot_be_read_just_now_is_no_damage(here, monkeypatch, name, code):
    shutil.copytree(ROOT / "tests/stored/format-1", "old")
    before, real = state_of(Path("old/results")), Path.read_bytes

    def read_bytes(path):
        if path.name == name:
            raise OSError(code, os.strerror(code), str(path))
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", read_bytes)
        assert f"{name}: {os.strerror(code)}" in here("resume", "old", code=1).err
    assert state_of(Path("old/results")) == before and not Path("old/damaged").exists()


@pytest.mark.parametrize(
    "make",
    [
        os.mkdir,
        lambda path: os.symlink("nowhere", path),
        lambda path: path.write_text('{"created": "2001-01-01T00:00:00", "id": 1}'),
        lambda path: path.write_text("[" * 100_000),
        lambda path: path.write_bytes(b"\xff\xfe\xfd"),
    ],
)
def test_another_sweeps_unusable_plan_is_in_nobodys_way(here, make):
    (other := Path("multirun/a/b")).mkdir(parents=True)
    make(other / "sweep.json")
    os.utime(other / "sweep.json", (0, 0), follow_symlinks=False)
    shutil.copytree(ROOT / "tests/stored/format-1", "multirun/c/d")
    assert "tf-graph" in here("report", "--format=csv").out


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["out/a", "multirun/a/b/c/d", "~/b"])
def test_the_latest_sweep_and_the_printed_command_find_one_outside_multirun(
    here, monkeypatch, tmp_path_factory, folder
):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    here(*scripted("batch=1"))
    done = here(*scripted("batch=7", f"hydra.sweep.dir={folder}"))
    assert "7 x 8" in here("report").out
    (command,) = (line for line in done.out.splitlines() if line.startswith("MLflow:"))
    assert Path(shlex.split(command)[-1]).samefile(Path(folder).expanduser())


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["~/a", "${oc.env:HOME}/a", "out/${hydra.job.name}"])
def test_a_folder_that_is_not_dated_never_gets_a_number(here, monkeypatch, folder):
    monkeypatch.setenv("HOME", str(here.folder))
    here(*scripted(f"hydra.sweep.dir={folder}"))
    assert "holds a sweep" in here(*scripted(f"hydra.sweep.dir={folder}"), code=2).err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["decision.json", "sweep.json"])
def test_a_workers_file_stays_its_cells_through_a_move_and_damage_whatever_its_name(
    tmp_path, monkeypatch, capsys, empty_store, name
):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    shutil.copy(empty_store, old)
    monkeypatch.chdir(old)
    keys = ["framework=filing", "accelerator=xla", "mlflow.tags.tune.stage=search"]
    Place(old, capsys)(*scripted(*keys, name=name, size=3))
    shutil.move(old, new)
    monkeypatch.chdir(new)
    there = Place(new, capsys)
    (path,) = new.glob(f"multirun/*/*/results/*/*/{name}")
    (run,) = there.runs()
    for source in ([], [run.info.run_id]):
        assert "filing-xla" in there("report", *source, "--format=csv").out
    assert there.artifact(run, name) == path.read_text() == "\0\0\0"

    path.write_text("mine")
    assert f"{name} is damaged" in there("resume", "--trust").text
    (kept,) = new.glob(f"multirun/*/*/damaged/*/*/{name}")
    assert kept.read_text() == "mine" and path.read_text() == "\0\0\0"
    assert [there.artifact(run, name) for run in there.runs()] == ["\0\0\0"]

"""duelbench never deletes or overwrites a file that it did not write."""

import os
import shutil
from pathlib import Path

import pytest
from place import ROOT, scripted
from synthetic import sweep_in

from duelbench.store.mlflow.connection import connect


def plant(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return lambda: all(Path(path).read_text() == "mine" for path in paths)


@pytest.mark.parametrize("folder", [".", "proj"])
@pytest.mark.parametrize(
    "name",
    [
        "scratch/notes.txt", "charts/logo.svg", "results.csv", "report.html", "results/a.txt",
        "sweep.json", "launcher.json", "jobs/a.sh", ".lock", "charts",
    ],
)  # fmt: skip
def test_a_folder_with_a_file_in_the_way_is_refused_untouched(here, folder, name):
    is_intact = plant(f"{folder}/{name}")
    before = sorted(here.folder.rglob("*"))
    assert name in here(*scripted(f"hydra.sweep.dir={folder}"), code=2).err
    assert is_intact() and sorted(here.folder.rglob("*")) == before


@pytest.mark.slow
@pytest.mark.charts
def test_a_sweep_shares_a_folder_with_other_files_and_with_those_added_later(here):
    is_intact = plant("notes.txt")
    here(*scripted("hydra.sweep.dir=.", "batch=1,2"))
    assert not Path("scratch").exists()
    are_intact = plant("scratch/notes.txt", "charts/logo.svg", "charts/speedup.svg")
    shutil.rmtree(sorted(Path("results").iterdir())[-1])
    here("report", ".")
    assert not list(Path("charts").glob("*by-batch.svg"))  # our own outdated charts do go
    here("resume", ".", "--trust")
    assert is_intact() and are_intact()
    assert not list(Path("mlruns").rglob("logo.svg"))


@pytest.mark.slow
@pytest.mark.parametrize("command", ["report", "resume"])
def test_an_edited_report_is_not_written_again(here, command):
    here(*scripted("hydra.sweep.dir=s"))
    Path("s/results.csv").write_text(edited := Path("s/results.csv").read_text() + "my note\n")
    assert "s/results.csv" in here(command, "s", code=2).err
    assert Path("s/results.csv").read_text() == edited


@pytest.mark.charts
def test_reports_in_a_folder_without_a_ledger_are_known_by_their_looks(here):
    shutil.copytree(ROOT / "tests/stored/format-1", "old")
    here("report", "old")
    is_intact = plant("old/charts/1-my-latency.svg")
    here("report", "old")
    assert is_intact()
    is_intact = plant("old/report.html")
    assert "old/report.html" in here("report", "old", code=2).err and is_intact()


@pytest.mark.charts
@pytest.mark.parametrize("kind", ["table", "html", "markdown", "csv", "json"])
def test_an_output_replaces_only_an_earlier_report_or_an_empty_file(here, kind):
    sweep_in("s", f"model.name={'long-' * 14}")
    Path("out").touch()
    for _ in range(2):
        here("report", "s", "--format", kind, "--output", "out")
    is_intact = plant("out")
    assert "out" in here("report", "s", "--format", kind, "--output", "out", code=2).err
    assert is_intact()


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda name: os.symlink("nowhere", name)])
def test_an_output_that_is_no_plain_file_is_left_as_it_is(here, make):
    sweep_in("s", "")
    make("out")
    before = os.lstat("out")
    here("report", "s", "--output", "out", code=2)
    assert os.lstat("out").st_ino == before.st_ino


@pytest.mark.slow
def test_a_new_store_clears_only_its_own_leftovers(tmp_path):
    is_intact = plant(tmp_path / "mlflow.db.partial-backup")
    (tmp_path / "mlflow.db.partial123").touch()
    connect(f"sqlite:///{tmp_path}/mlflow.db", create=True)
    assert is_intact() and not (tmp_path / "mlflow.db.partial123").exists()


@pytest.mark.parametrize("name", [".", "..", "/", "new/", "a.xlsx", "a.PDF", "/dev/null"])
def test_an_output_that_no_report_could_be_is_refused(here, name):
    sweep_in("s", "")
    before = sorted(here.folder.rglob("*"))
    assert f"--output {name}" in here("report", "s", "--output", name, code=2).err
    assert sorted(here.folder.rglob("*")) == before

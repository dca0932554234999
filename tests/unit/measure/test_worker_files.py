"""Which files of a worker are taken in."""

import os

import pytest

from duelbench.measure import worker_files
from duelbench.measure.workers.process import Failure


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"\r\n\xff\x00")
    return str(tmp_path / "file")


def reason_for(paths, earlier=None):
    with pytest.raises(Failure) as raised:
        worker_files.collect(paths, earlier or {})
    assert raised.value.status == "error"
    return raised.value.reason


def test_a_later_workers_file_replaces_only_its_namesake(path):
    files = worker_files.collect({"a": path, "x" * 100: path}, {"a": b"old", "b.1_2-3": b"kept"})
    assert files == {"a": b"\r\n\xff\x00", "x" * 100: b"\r\n\xff\x00", "b.1_2-3": b"kept"}


@pytest.mark.parametrize(
    "name", ["", ".", "..", "../a", "/a", "a/b", "a\\b", ".written", "a.", "a\n", "é", "x" * 101]
)
def test_an_unsafe_name_is_refused(path, name):
    assert f"{name!r} has an unsafe name" in reason_for({name: path})


@pytest.mark.parametrize("name", ["result.json", "config.yaml", "Samples.CSV", "worker.log"])
def test_the_name_of_one_of_our_files_is_refused(path, name):
    assert f"would replace duelbench's own {name.lower()}" in reason_for({name: path})


def test_names_that_differ_only_in_case_are_refused(path):
    assert "only in case" in reason_for({"a": path, "A": path})
    assert "only in case" in reason_for({"A": path}, {"a": b""})


@pytest.mark.usefixtures("path")
def test_only_the_whole_path_of_a_plain_file_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    for wrong in (tmp_path / "missing", tmp_path, tmp_path / "pipe", "file"):
        assert f"is not a file at {wrong}; write it" in reason_for({"a": str(wrong)})


def test_the_limit_is_on_all_files_of_a_cell_together(path, monkeypatch):
    monkeypatch.setattr(worker_files, "MOST_BYTES", 8)
    assert len(worker_files.collect({"a": path, "b": path}, {"a": b"replaced"})) == 2
    assert "'b' takes the cell's files past" in reason_for({"a": path, "b": path}, {"c": b"1"})

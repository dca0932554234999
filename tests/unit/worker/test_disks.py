"""A full disk is named, and never taken for a limit of a library."""

import errno
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from duelbench.protocol.failures import OwnError
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unsupported
from duelbench.worker.graphs.chain import Graphs
from duelbench.worker.graphs.passes import Export
from duelbench.worker.process import helpers
from duelbench.worker.process.disks import DiskFull
from duelbench.worker.process.errors import describe, is_unexplained

NO_ROOM = os.strerror(errno.ENOSPC)
ORT = "duelbench.worker.backends.ort.OrtBackend"


@pytest.fixture
def disks(tmp_path, monkeypatch):
    """Three folders that count as disks of their own. Those in ``full`` have no room."""
    folders = {name: tmp_path / name for name in ("cache", "scratch", "tmp")}
    for folder in folders.values():
        folder.mkdir()
    full, is_mount = set(), os.path.ismount
    monkeypatch.setenv("TMPDIR", str(folders["tmp"]))
    monkeypatch.setattr(os.path, "ismount", lambda p: Path(p) in folders.values() or is_mount(p))
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: SimpleNamespace(free=0 if path.name in full else 10**10)
    )
    places = {"scratch": str(folders["scratch"]), "cache_dir": str(folders["cache"])}
    return SimpleNamespace(full=full, job=Job(backend=ORT, mode="graph", **places), **folders)


def wrapped(kind):
    error = kind("PyTorch cannot export it")
    error.__cause__ = OSError(errno.ENOSPC, NO_ROOM)
    return error


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, NO_ROOM),
        RuntimeError(f"I/O error: {NO_ROOM} (os error 28)"),
        RuntimeError("basic_ios::clear: iostream error"),
        wrapped(Unsupported),
        wrapped(OwnError),
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    ("name", "cure"), [("cache", "cache_dir"), ("scratch", ""), ("tmp", "TMPDIR")]
)
def test_the_disk_that_is_full_is_named_however_a_library_puts_it(disks, error, name, cure):
    disks.full.add(name)
    told = describe(error, None, disks.job)
    assert told["status"] == "unavailable"
    assert told["reason"].startswith(f"the disk at {getattr(disks, name)},")
    assert [word for word in ("cache_dir", "TMPDIR") if word in told["reason"]] == cure.split()
    assert not is_unexplained(error, SimpleNamespace(job=disks.job))


def test_other_errors_keep_their_own_cause(disks):
    assert describe(RuntimeError("iostream error"), None, disks.job)["status"] == "error"
    disks.full.add("cache")
    assert describe(Unsupported("no kernel"), None, disks.job)["status"] == "unsupported"
    assert describe(MemoryError(), None, disks.job)["status"] == "oom"
    eager = Job(**vars(disks.job) | {"backend": "duelbench.worker.backends.pytorch.TorchBackend"})
    assert describe(RuntimeError("bad shape"), None, eager)["status"] == "error"


def test_a_quota_is_known_by_the_file_that_could_not_be_written(disks):
    error = OSError(errno.EDQUOT, os.strerror(errno.EDQUOT), str(disks.scratch / "rows"))
    assert f"the disk at {disks.scratch}," in describe(error, None, disks.job)["reason"]


def test_the_cache_is_not_blamed_for_another_disk_and_keeps_nothing(disks, monkeypatch):
    def export(*_):
        disks.full.add("scratch")
        raise OSError(errno.ENOSPC, NO_ROOM)

    monkeypatch.setattr(helpers, "call", export)
    with pytest.raises(DiskFull, match=f"the disk at {disks.scratch},"):
        Graphs(disks.job, str(disks.cache), lambda: "a key").get(Export("float32"), [], None)
    assert not [path for path in (disks.cache / "graphs").iterdir() if path.is_dir()]

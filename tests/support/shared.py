"""What the tests' processes make once and share: checkpoints, graphs and the answers to jobs."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path

#: The first process makes the folder and removes it at its end. The others inherit its name.
if "DUELBENCH_TESTS_FOLDER" not in os.environ:
    _folder = tempfile.TemporaryDirectory(prefix="duelbench-tests-", ignore_cleanup_errors=True)
    os.environ["DUELBENCH_TESTS_FOLDER"] = _folder.name
    os.environ["DUELBENCH_TESTS_PID"] = str(os.getpid())
HOME = Path(os.environ["DUELBENCH_TESTS_FOLDER"])
OWNER_PID = int(os.environ["DUELBENCH_TESTS_PID"])


def name_for(*values):
    """A file name that is the same for the same values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


@contextlib.contextmanager
def alone_with(name):
    with open(HOME / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def folder(name, fill):
    """The folder of that name, which the first process to ask for it has ``fill`` write."""
    path, finished = HOME / name, HOME / f"{name}.finished"
    with alone_with(name):
        if not finished.exists():
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()
            fill(path)
            finished.touch()
    return path

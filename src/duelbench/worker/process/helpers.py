"""Short-lived processes that convert a model, so that their libraries never enter a worker.

A worker asks with ``call``. The helper runs ``main``, and leaves its outcome in a file.
"""

import importlib
import importlib.metadata
import importlib.util
import json
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.core.abilities import exporter_of
from duelbench.protocol import warm_line
from duelbench.protocol.booting import boot_command
from duelbench.protocol.failures import OwnError, Unavailable, Unsupported
from duelbench.protocol.job import Job
from duelbench.worker.process.disks import DiskFull
from duelbench.worker.process.errors import describe

_ERRORS_BY_STATUS = {"oom": MemoryError, "unsupported": Unsupported, "unavailable": Unavailable}


def call(python: str, function: str, job: Job, *arguments: Any) -> Any:
    """Run ``function(job, *arguments)`` in a helper under that Python, and return its result.

    ``function`` is named with its module. The arguments and the result pass through JSON.
    """
    outcome_file = _outcome_file(job)
    outcome_file.unlink(missing_ok=True)
    exit_code = _run_helper(python, function, job, arguments)
    if exit_code == -signal.SIGKILL:
        raise MemoryError("the process that converts the model was killed, as for lack of memory")
    if not outcome_file.exists():
        raise RuntimeError(f"{function} ended with {exit_code}; see the worker's log")
    outcome = json.loads(outcome_file.read_text())
    if "status" in outcome:
        raise _error_of(outcome, job)
    return outcome["returned"]


def python_with_pytorch(job: Job) -> str:
    """Return this worker's interpreter if it has PyTorch, and otherwise the driver's."""
    return sys.executable if importlib.util.find_spec("torch") else job.driver_python


def with_pytorch(function: str, job: Job, *arguments: Any) -> Any:
    """Call a function of PyTorch's backend, such as ``convert.to_safetensors``, in a helper."""
    return call(python_with_pytorch(job), f"{BUILT_IN_PREFIX}pytorch.{function}", job, *arguments)


def versions_of(job: Job, libraries: Sequence[str]) -> dict[str, str]:
    """Return the versions of those libraries that are installed, without importing them.

    It takes a job only so that ``call`` can run it under another interpreter.
    """
    versions: dict[str, str] = {}
    for name in libraries:
        for installed in importlib.metadata.distributions(name=name):
            versions.setdefault(installed.name, installed.version)  # an import gets the first
    return versions


def main(request: str) -> None:
    """Be the helper: make the call that ``request`` holds, and write its outcome."""
    function, fields, arguments = json.loads(request)
    job = Job(**fields)
    module, _, name = function.rpartition(".")
    tempfile.tempdir = job.scratch  # which the driver removes, even if this process is killed
    outcome: dict[str, Any]
    try:
        outcome = {"returned": getattr(importlib.import_module(module), name)(job, *arguments)}
    except Exception as error:
        traceback.print_exc()
        outcome = dict(describe(error, None, job))
        if outcome["status"] == "error" and type(error) is RuntimeError:
            # The worker raises this type again, and its reason would then name the type twice.
            outcome["reason"] = str(error).strip()
    _outcome_file(job).write_text(json.dumps(outcome))


def _outcome_file(job: Job) -> Path:
    return Path(job.scratch, "helper.json")


def _run_helper(python: str, function: str, job: Job, arguments: Sequence[Any]) -> int:
    """Have the warm parent fork the helper, or else start it anew. Return its exit code."""
    request = json.dumps([function, asdict(job), arguments])
    if python == sys.executable:
        module = function.rpartition(".")[0]
        exporter = module if module == exporter_of(job) else None
        exit_code = warm_line.run_helper(request, exporter)
        if exit_code is not None:
            return exit_code
    return subprocess.run(boot_command(python, __name__, "main", request)).returncode


def _error_of(failure: Mapping[str, str], job: Job) -> Exception:
    """Return the error for a worker to raise in place of the one that its helper described."""
    reason = failure["reason"]
    if failure.get("missing") == "package":
        return Unavailable(f"{reason}, which converting this model needs; install it there")
    if failure.get("missing") == "room":
        return DiskFull(reason)
    unexplained = OwnError if job.module else RuntimeError
    return _ERRORS_BY_STATUS.get(failure["status"], unexplained)(reason)

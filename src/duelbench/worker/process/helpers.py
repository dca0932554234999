"""Short-lived processes that convert a model, so that their libraries never enter a worker."""

import importlib
import importlib.metadata
import importlib.util
import json
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.core.abilities import exporter_of
from duelbench.protocol import warm_line
from duelbench.protocol.booting import boot_command
from duelbench.protocol.failures import OwnError
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.process.disks import DiskFull
from duelbench.worker.process.serve import describe

_ERRORS = {"oom": MemoryError, "unsupported": Unsupported, "unavailable": Unavailable}


def call(python: str, function: str, job: Job, *arguments: Any) -> Any:
    """What ``function(job, *arguments)``, named with its module, returns under that Python."""
    verdict = Path(job.scratch) / "helper.json"
    verdict.unlink(missing_ok=True)
    asked = json.dumps([function, asdict(job), arguments])
    code = None
    if python == sys.executable:
        module = function.rpartition(".")[0]
        code = warm_line.run_helper(asked, module if module == exporter_of(job) else None)
    if code is None:
        code = subprocess.run(boot_command(python, __name__, "main", asked)).returncode
    if code == -signal.SIGKILL:
        raise MemoryError("the process that converts the model was killed, as for lack of memory")
    if not verdict.exists():
        raise RuntimeError(f"{function} ended with {code}; see the worker's log")
    told = json.loads(verdict.read_text())
    if told.get("missing") == "package":
        raise Unavailable(f"{told['reason']}, which converting this model needs; install it there")
    if told.get("missing") == "room":
        raise DiskFull(told["reason"])
    if "status" in told:
        reason = told["reason"].removeprefix("RuntimeError: ")
        raise _ERRORS.get(told["status"], OwnError if job.module else RuntimeError)(reason)
    return told["returned"]


def python_with_pytorch(job: Job) -> str:
    return sys.executable if importlib.util.find_spec("torch") else job.driver_python


def with_pytorch(function: str, job: Job, *arguments: Any) -> Any:
    """``function`` is named from within PyTorch's backend, as ``convert.to_safetensors``."""
    return call(python_with_pytorch(job), f"{BUILT_IN_PREFIX}pytorch.{function}", job, *arguments)


def versions_of(job: Job, libraries: Sequence[str]) -> dict[str, str]:
    """Of those that are installed, without importing them."""
    found = (one for name in libraries for one in importlib.metadata.distributions(name=name))
    return {one.name: one.version for one in reversed(list(found))}


def main(asked: str) -> None:
    function, fields, arguments = json.loads(asked)
    job, (module, _, name) = Job(**fields), function.rpartition(".")
    tempfile.tempdir = job.scratch  # which the driver removes, even if this process is killed
    told: dict[str, Any]
    try:
        told = {"returned": getattr(importlib.import_module(module), name)(job, *arguments)}
    except Exception as error:
        traceback.print_exc()
        told = describe(error, None, job)
    (Path(job.scratch) / "helper.json").write_text(json.dumps(told))

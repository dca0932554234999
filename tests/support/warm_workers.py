"""Have a driver in the tests' own process fork its real frameworks from ``warm.py``'s parents.

Only the start of a process changes. These stay as a user has them: scripted workers, workers on
CUDA or under an interpreter that the test names, every driver that is a process of its own, and all
of a test that is marked ``cold``.
"""

import contextvars
import os
import subprocess
import sys
from types import SimpleNamespace

import warm
from probe import TRANSFORMERS_4

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.core.abilities import exporter_of
from duelbench.measure.checks.makers import Makers
from duelbench.measure.workers import exporters, process
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.worker import Worker
from duelbench.protocol.booting import boot_command

#: The warm-up for a process that is started now.
_warm_up = contextvars.ContextVar("warm_up", default=None)


def install(monkeypatch):
    for module in (process, exporters):
        changed = SimpleNamespace(**vars(subprocess) | {"Popen": _popen})
        monkeypatch.setattr(module, "subprocess", changed)
    _choose_in(monkeypatch, Worker, "start", _for_a_worker)
    _choose_in(monkeypatch, Pool, "ask_encoder", _for_an_encoder)
    _choose_in(monkeypatch, Makers, "answers", lambda _cell: ["makers"])
    _choose_in(monkeypatch, exporters.Exporters, "of", _for_an_exporter)


def _choose_in(monkeypatch, owner, name, warm_up_for):
    method = getattr(owner, name)

    def choosing(self, *arguments, **named):
        cell = arguments[0] if arguments else self._cell
        can_be_warm = cell.setup.backend.startswith(BUILT_IN_PREFIX) and cell.setup.device == "cpu"
        token = _warm_up.set(warm_up_for(cell) if can_be_warm else None)
        try:
            return method(self, *arguments, **named)
        finally:
            _warm_up.reset(token)

    monkeypatch.setattr(owner, name, choosing)


def _for_a_worker(cell):
    is_for_a_module = bool(cell.workload.module)
    if is_for_a_module and "kerashub" in cell.setup.backend:  # which refuses before any import
        return None
    return ["backend", cell.setup.backend, is_for_a_module, cell.setup.mode == "compile"]


def _for_an_encoder(cell):
    if not cell.workload.module:
        return ["preprocessors"]
    framework = "keras" if cell.setup.framework == "tf" else "torch"
    return ["libraries", "duelbench.worker.serving.session", framework]


def _for_an_exporter(cell):
    return ["exporter", exporter_of(cell.workload)]


def _popen(command, **options):
    python, _unbuffered, _boot, _parent_pid, module, function, *_descriptors = command
    if not _warm_up.get() or python not in (sys.executable, TRANSFORMERS_4):
        return subprocess.Popen(command, **options)
    is_piped = options["stdout"] == subprocess.PIPE
    ours, theirs = os.pipe() if is_piped else (None, os.open(os.devnull, os.O_WRONLY))
    try:
        words = boot_command(python, module, function, direct=False)
        child = warm.start(_warm_up.get(), words, options["env"], theirs, options["pass_fds"])
    finally:
        os.close(theirs)
    if is_piped:
        child.stdout = os.fdopen(ours, "rb")
    return child

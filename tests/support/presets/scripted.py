"""A backend without a framework: real processes that start in a blink and fail on cue.

The script is the model's config.
"""

import ctypes
import fcntl
import json
import os
import signal
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np

from duelbench.worker import digest
from duelbench.worker.backend import Architecture, Backend, Program, Unsupported


def _hold(mb):
    return np.ones(int(mb * 1e6), np.uint8)


def _hang():
    time.sleep(600)


def _flood():
    for _ in range(3000):
        print("noise " * 2000)


def _bad_shape():
    raise RuntimeError("mat1 and mat2 shapes cannot be multiplied")


def _full_disk():
    Path("/dev/full").write_text("a graph")


def _hang_at_exit():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os._exit = lambda code: _hang()
    threading.Thread(target=_hang).start()


FAULTS = {
    "hang": _hang,
    "segfault": lambda: ctypes.string_at(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: sys.exit("giving up"),
    "flood": _flood,
    "bad_shape": _bad_shape,
    "full_disk": _full_disk,
    "hang_at_exit": _hang_at_exit,
    "allocate": lambda: np.ones(2**60, np.uint8),
}


class Scripted(Backend):
    def __init__(self, job):
        super().__init__(job)
        # ``fault_xla`` is ``fault`` for the setup whose mode is xla.
        own = f"_{job.mode}"
        self.script = job.config | {
            key.removesuffix(own): value for key, value in job.config.items() if key.endswith(own)
        }
        if job.cores and job.cores != [min(os.sched_getaffinity(os.getppid()))]:
            self.script |= self.script.get("last_instance", {})
        if self.script.get("roams"):
            os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))
        if folder := self.script.get("cores"):
            Path(folder, str(os.getpid())).write_text(str(sorted(os.sched_getaffinity(0))))
        self.kept = []
        if name := self.script.get("overwrites"):
            os.environ[name] = "ours"
        if folder := self.script.get("pids"):
            Path(folder, str(os.getpid())).touch()
        if (once := self.script.get("full_once")) and not Path(once).exists():
            Path(once).touch()
            raise RuntimeError(self.script.get("error", "the card is full"))
        if card := self.script.get("exclusive"):
            self.card = open(card, "w")  # noqa: SIM115 (held for as long as the process lives)
            try:
                fcntl.flock(self.card, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RuntimeError(self.script.get("error", "unknown error 999")) from None

    def explain(self, error):
        return MemoryError(str(error)) if "card is full" in str(error) else error

    def architecture(self):
        return Architecture(vocab_size=100, width=4, longest=64)

    def load(self):
        if self.script.get("refuses"):
            raise Unsupported("it does not run this task")
        if folder := self.script.get("loads"):
            Path(folder, f"load-{os.getpid()}").touch()
            if len(list(Path(folder).iterdir())) == self.script.get("fails_at_load"):
                FAULTS[self.script.get("load_fault", "kill")]()
        self.kept.append(_hold(self.script.get("model_mb", 0)))
        time.sleep(self.script.get("load_ms", 0) / 1000)

    def prepare(self, ids, new_tokens):
        time.sleep(self.script.get("prepare_ms", 0) / 1000)
        self.kept.append(_hold(self.script.get("leak_mb", 0)))
        return (Generation if new_tokens else Call)(self.script, ids)

    def facts(self):
        facts = {"version.scripted": os.environ.get("SCRIPTED_VERSION", "1.0")}
        if level := self.script.get("stuck_at_level", self.job.options.get("level")):
            facts["level"] = str(level)
        if name := self.script.get("digest_of"):
            facts["digest"] = str(sum(os.environ[name].encode()))
        if name := self.script.get("tells"):
            facts["told"] = os.environ.get(name, "unset")
        if "SCRIPTED_TELLS_JOB" in os.environ:
            facts["job"] = json.dumps(asdict(self.job))
        return facts


class Forked(Scripted):
    can_fork = True


class Call(Program):
    def __init__(self, script, ids):
        self.script, self.batch, self.calls = script, len(ids), 0

    def call(self):
        script = self.script
        self.calls += 1
        is_due = self.calls == script.get("at_call", 1) and self.batch == script.get("at_batch", 2)
        if is_due and "fault" in script:
            FAULTS[script["fault"]]()
        held = _hold(script.get("mb_per_row", 0) * self.batch)
        started = time.time()
        time.sleep(script.get("call_ms", float(os.environ.get("SCRIPTED_CALL_MS", 2))) / 1000)
        if diary := script.get("diary"):
            with open(diary, "a") as file:
                file.write(f"{os.getppid()} {os.getpid()} {started} {time.time()}\n")
        return held

    def outputs(self, ids):
        return {"last_hidden_state": ids * float(self.script.get("scale", 1))}


class Generation(Call):
    def outputs(self, ids):
        return digest.generation(ids, ids[..., None] * 1.0)

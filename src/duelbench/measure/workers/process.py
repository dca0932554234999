"""A worker as a process: talk to it, pause it, watch its memory, end it.

After ``adopt`` all of that concerns a forked child, until ``end_child``.
"""

import contextlib
import json
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import psutil

from duelbench.core.cells import Cell
from duelbench.core.results import Measurement
from duelbench.measure.activities import Activities
from duelbench.measure.deadline import Deadline
from duelbench.measure.host import machine
from duelbench.measure.workers.log import Log
from duelbench.protocol.booting import boot_command

_FASTEST_GROWTH = 4e9  # bytes a second that one thread can touch
_SIGNAL_GRACE_S = 2
_LONGEST_REASON = 2000  # characters
#: A wait that overruns by the first was not spent on the worker; by the second, we were suspended.
_LATE_S, _SUSPENDED_S = 0.25, 2
_CHILDS_EXIT = re.compile(rb'\n\{"exited": (-?\d+)\}\n')
_LAST_WORDS_OF_OOM = ("std::bad_alloc", "cannot allocate memory for thread-local")


class Failure(Exception):
    """A cell's status, other than ok, with its reason."""

    def __init__(self, status: str, reason: str, *, may_fit_alone: bool = False) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason
        #: Whether it may be the other workers' doing, and so is worth a try without them.
        self.may_fit_alone = may_fit_alone
        self.log = ""

    def measurement_of(self, cell: Cell) -> Measurement:
        """Return the measurement of a cell that failed so, with ``ran_out_of_time`` if it did."""
        return Measurement(
            cell=cell,
            status=self.status,
            reason=self.reason.strip()[:_LONGEST_REASON],
            ran_out_of_time=isinstance(self, OutOfTime) or None,
            log=self.log,
        )


class OutOfTime(Failure):
    def __init__(self) -> None:
        super().__init__("timeout", "it was not ready when its share of --minutes ran out")


class NoRoom(Failure):
    """A disk is full, which says nothing about the setup."""


def failure_in(reply: Mapping[str, str]) -> Failure:
    """Return the failure that a worker has answered with."""
    kind = NoRoom if reply.get("missing") == "room" else Failure
    return kind(reply["status"], reply["reason"], may_fit_alone=reply["status"] == "oom")


@dataclass(frozen=True)
class Limits:
    timeout_s: float
    memory_bytes: int  # of one worker
    reserve_bytes: int  # that the machine must keep free
    deadline: Deadline = field(default_factory=Deadline)
    #: Where each wait is announced.
    activities: Activities = field(default_factory=Activities)


class Process:
    def __init__(
        self,
        python: str,
        environment: Mapping[str, str],
        limits: Limits,
        line_fd: int | None = None,
    ) -> None:
        """``line_fd`` leads to the warm parent of its helpers, and stays open in the driver."""
        self.limits = limits
        self.log = Log()
        self._oom_kills = machine.oom_kills()
        self._cores = machine.usable_cores()
        self._is_paused = False
        #: Whether the last request spans a Ctrl-Z, or a scheduler's suspension of the job.
        self.was_suspended = False
        self._doing = "start"
        self._look_interval_s = 0.01
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        theirs = (their_requests, their_replies)
        passed = theirs if line_fd is None else (*theirs, line_fd)
        try:
            self._popen = subprocess.Popen(
                boot_command(python, "duelbench.worker.process.serve", "serve", *map(str, passed)),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=passed,
                env=environment,
                process_group=0,  # Ctrl-C reaches only the driver, and compilers pause too
            )
        except OSError as error:
            os.close(self._requests)
            os.close(self._replies)
            reason = f"cannot start {python}: {error.strerror}; set python= to an interpreter"
            raise Failure("unavailable", reason) from None
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        assert self._popen.stdout is not None
        self._output = self._popen.stdout
        os.set_blocking(self._output.fileno(), False)
        self._handle = self._parent = psutil.Process(self._popen.pid)
        machine.workers.add(self._handle)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._replies, selectors.EVENT_READ)
        self._selector.register(self._output, selectors.EVENT_READ)

    @property
    def has_child(self) -> bool:
        return self._handle is not self._parent

    def adopt(self, child: int) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):  # the next ``receive`` will tell how
            self._turn_to(psutil.Process(child))

    def end_child(self) -> bool:
        """Whether the parent is still there, and ready to fork again."""
        child, told = self._handle, b""
        self._signal(signal.SIGKILL)
        self._turn_to(self._parent)
        while not _CHILDS_EXIT.search(told):
            is_gone = not child.is_running()
            ready = {key.fileobj for key, _ in self._selector.select(_LATE_S)}
            if self._popen.poll() is not None or (is_gone and not ready):
                return False
            told += os.read(self._replies, 1 << 20) if self._replies in ready else b""
            self._read_output()
        return True

    def _turn_to(self, handle: psutil.Process) -> None:
        machine.workers.discard(self._handle)
        machine.workers.add(handle)
        self._handle, self._is_paused = handle, False

    def send(self, do: str, **arguments: Any) -> None:
        self._doing, self.was_suspended = do, False
        if self._is_paused:
            self._signal(signal.SIGCONT)
            self._is_paused = False
        with (
            contextlib.suppress(BrokenPipeError),  # ``receive`` will tell how it died
            open(self._requests, "w", closefd=False) as requests,
        ):
            json.dump({"do": do, **arguments}, requests)  # in pieces, since it may hold all rows
            requests.write("\n")

    def receive(self, expected_s: float = 0) -> dict[str, Any]:
        """Sleep until the answer comes, waking only as often as the memory left requires."""
        deadline = (now := time.monotonic()) + self.limits.timeout_s + expected_s
        answer = bytearray()
        next_look = now + (0.01 if self._doing != "turn" else self._look_interval_s)
        while not answer.endswith(b"\n"):
            wait_s = max(min(next_look, deadline) - now, 0)
            ready = {key.fileobj for key, _ in self._selector.select(wait_s)}
            due, now = now + wait_s, time.monotonic()
            if now - due > _LATE_S:
                deadline += now - due
                self.was_suspended |= now - due > _SUSPENDED_S
            if self._output in ready:
                self._read_output()
            if self._replies in ready:
                if not (data := os.read(self._replies, 1 << 20)):
                    raise self._death()
                answer += data
                if exited := _CHILDS_EXIT.search(answer):
                    self._signal(signal.SIGKILL)  # whatever it had started
                    self._turn_to(self._parent)
                    raise self._death(int(exited[1]))
            elif now >= deadline:
                raise self._timeout()
            elif now >= next_look:
                self._look()
                self.limits.activities.tell()
                next_look = now + self._look_interval_s
        self._read_output()
        reply: dict[str, Any] = json.loads(answer)
        self._check_limit(reply.get("peak_bytes") or 0)
        return reply

    def _look(self) -> None:
        if self._popen.poll() is not None:  # a child of its own may still hold the pipe open
            raise self._death()
        if self.limits.deadline.cuts_off:
            raise OutOfTime
        self._check_limit(self.resident_bytes())
        available = machine.available_bytes()
        slack = available - self.limits.reserve_bytes
        if slack < 0:
            reason = f"the machine ran out of memory at {self.resident_bytes() / 1e6:,.0f} MB"
            raise Failure("oom", reason, may_fit_alone=True)
        self._look_interval_s = min(max(slack / (_FASTEST_GROWTH * self._cores), 0.01), 0.25)

    def _check_limit(self, used: int) -> None:
        if used > (limit := self.limits.memory_bytes):
            raise Failure(
                "oom", f"{used / 1e6:,.0f} MB is past memory_limit, {limit / 1e6:,.0f} MB"
            )

    def _read_output(self) -> None:
        with contextlib.suppress(BlockingIOError, KeyError):
            if data := os.read(self._output.fileno(), 1 << 16):
                self.log.add(data)
            else:
                self._selector.unregister(self._output)

    def _wait(self, timeout_s: float) -> int | None:
        """The exit code, with all that was printed until then."""
        deadline = time.monotonic() + timeout_s
        while (code := self._popen.poll()) is None and time.monotonic() < deadline:
            self._read_output()
            time.sleep(0.005)
        self._read_output()
        return code

    def _death(self, of_child: int | None = None) -> Failure:
        self._read_output()
        code = self._wait(5) if of_child is None else of_child
        if code in (-signal.SIGTERM, -signal.SIGUSR2):
            # A scheduler ends a job by signalling each of its processes. If ours is on its way,
            # the cell must stay unmeasured, and not be saved as crashed.
            time.sleep(_SIGNAL_GRACE_S)
        if code == -signal.SIGKILL and machine.oom_kills() > self._oom_kills:
            return Failure("oom", "the kernel killed the worker for memory", may_fit_alone=True)
        output = self.log.text()
        if code == -signal.SIGABRT and any(sign in output for sign in _LAST_WORDS_OF_OOM):
            return Failure("oom", "the worker aborted on a failed allocation", may_fit_alone=True)
        if code is not None and code < 0:
            known = -code in set(signal.Signals)
            name = signal.Signals(-code).name if known else f"signal {-code}"
            return Failure("crashed", f"the worker died of {name} during {self._doing}")
        last_line = output.strip().rpartition("\n")[2][-300:]
        return Failure(
            "crashed", f"the worker exited with {code} during {self._doing}: {last_line}"
        )

    def _timeout(self) -> Failure:
        self._signal(signal.SIGUSR1)  # has the worker print where it hangs
        self._wait(0.2)
        return Failure(
            "timeout",
            f"no answer to {self._doing} in {self.limits.timeout_s:g} s; "
            "raise measure.timeout if it is only slow",
        )

    def resident_bytes(self) -> int:
        return machine.resident_bytes(self._handle)

    def cpu_s(self) -> float:
        try:
            times = self._handle.cpu_times()
        except psutil.Error:
            return 0.0
        return float(times.user + times.system)

    def pause(self) -> None:
        """Thread pools spin for a while after a call, which would slow the next worker."""
        self._signal(signal.SIGSTOP)
        self._is_paused = True

    def end(self) -> None:
        """A worker holds nothing worth saving, so none is trusted to exit by itself."""
        if self.has_child:
            self.end_child()  # waited for, so that its memory is free when this returns
        self._signal(signal.SIGKILL)
        self._popen.wait()
        machine.workers.discard(self._handle)
        self._selector.close()
        self._output.close()
        os.close(self._requests)
        os.close(self._replies)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._handle.pid, number)

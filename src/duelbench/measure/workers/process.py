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

#: The requests during which a worker is timed.
TIMED_REQUESTS = ("turn", "rehearse", "serve")

#: How many characters are kept of a failure's reason, and of a dead worker's last line.
_LONGEST_REASON = 2000
_LONGEST_LAST_LINE = 300

#: How fast one thread can fill memory. A worker is looked at before it could fill what is free.
_FASTEST_GROWTH_BYTES_PER_S = 4e9
_SHORTEST_LOOK_INTERVAL_S = 0.01
_LONGEST_LOOK_INTERVAL_S = 0.25
#: A wait that overruns by this much was not spent on the worker, so its timeout is put off.
_LATE_S = 0.25
#: A wait that overruns by this much means that the driver was suspended.
_SUSPENDED_S = 2

#: How long to wait for an exit code, once a worker has closed its pipe.
_EXIT_WAIT_S = 5
_EXIT_POLL_S = 0.005
#: How long a worker that hangs gets to print where.
_TRACEBACK_WAIT_S = 0.2
#: How long a scheduler's signal may take to reach the driver, after it has reached a worker.
_SIGNAL_GRACE_S = 2

_REPLY_CHUNK_BYTES = 1 << 20
_OUTPUT_CHUNK_BYTES = 1 << 16
#: The line in which a parent reports the exit code of its child.
_CHILDS_EXIT = re.compile(rb'\n\{"exited": (-?\d+)\}\n')
#: What the C++ runtime and glibc print before they abort for lack of memory.
_LAST_WORDS_OF_OOM = ("std::bad_alloc", "cannot allocate memory for thread-local")


class Failure(Exception):
    """A cell's status, other than ok, with its reason."""

    def __init__(self, status: str, reason: str, *, may_fit_alone: bool = False) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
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
    """The pool's ``Deadline`` has cut a cell off, which says nothing about the setup."""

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
    """The time and the memory that a process is held to while the driver waits for it."""

    timeout_s: float
    memory_bytes: int  # of one worker
    reserve_bytes: int  # that the machine must keep free
    deadline: Deadline = field(default_factory=Deadline)
    #: Where each wait is announced.
    activities: Activities = field(default_factory=Activities)


class Process:
    """A process that answers requests, one JSON line each way, on pipes of their own."""

    def __init__(
        self,
        python: str,
        environment: Mapping[str, str],
        limits: Limits,
        line_fd: int | None = None,
    ) -> None:
        """Start the process, or raise a ``Failure``.

        ``line_fd`` leads to the warm parent of its helpers, and stays open in the driver.
        """
        self.limits = limits
        self.log = Log()
        #: Whether the last request spans a Ctrl-Z, or a scheduler's suspension of the job.
        self.was_suspended = False
        self._latest_request = "start"
        self._is_paused = False
        self._oom_kills_before = machine.oom_kills()
        self._cores = machine.usable_cores()
        self._look_interval_s = _SHORTEST_LOOK_INTERVAL_S

        self._popen = self._start(python, environment, line_fd)
        assert self._popen.stdout is not None
        self._output = self._popen.stdout
        os.set_blocking(self._output.fileno(), False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._replies_fd, selectors.EVENT_READ)
        self._selector.register(self._output, selectors.EVENT_READ)

        self._parent = psutil.Process(self._popen.pid)
        #: The process that has the pipes now: the parent itself, or its child.
        self._serving = self._parent
        machine.workers.add(self._serving)

    def _start(
        self, python: str, environment: Mapping[str, str], line_fd: int | None
    ) -> "subprocess.Popen[bytes]":
        """Open the two pipes, and start the process with their other ends."""
        workers_requests_fd, self._requests_fd = os.pipe()
        self._replies_fd, workers_replies_fd = os.pipe()
        passed_fds = [workers_requests_fd, workers_replies_fd]
        if line_fd is not None:
            passed_fds.append(line_fd)
        arguments = [str(descriptor) for descriptor in passed_fds]
        try:
            return subprocess.Popen(
                boot_command(python, "duelbench.worker.serving.serve", "serve", *arguments),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=tuple(passed_fds),
                env=environment,
                process_group=0,  # Ctrl-C reaches only the driver, and compilers pause too
            )
        except OSError as error:
            os.close(self._requests_fd)
            os.close(self._replies_fd)
            reason = f"cannot start {python}: {error.strerror}; set python= to an interpreter"
            raise Failure("unavailable", reason) from None
        finally:
            os.close(workers_requests_fd)
            os.close(workers_replies_fd)

    @property
    def has_child(self) -> bool:
        return self._serving is not self._parent

    def adopt(self, child_pid: int) -> None:
        """Talk to, watch and pause this forked child from now on, in place of its parent."""
        with contextlib.suppress(psutil.NoSuchProcess):  # the next ``receive`` tells how it died
            self._switch_to(psutil.Process(child_pid))

    def end_child(self) -> bool:
        """Kill the child. Return whether the parent is still there, and ready to fork again."""
        child = self._serving
        self._signal(signal.SIGKILL)
        self._switch_to(self._parent)
        received = b""
        while not _CHILDS_EXIT.search(received):
            was_gone = not child.is_running()
            ready = self._ready_pipes(_LATE_S)
            if self._popen.poll() is not None or (was_gone and not ready):
                return False
            if self._replies_fd in ready:
                received += os.read(self._replies_fd, _REPLY_CHUNK_BYTES)
            self._read_output()
        return True

    def _switch_to(self, process: psutil.Process) -> None:
        machine.workers.discard(self._serving)
        machine.workers.add(process)
        self._serving = process
        self._is_paused = False

    def send(self, do: str, **arguments: Any) -> None:
        """Wake the process if it is paused, and ask it to call the method ``do`` of its session."""
        self._latest_request = do
        self.was_suspended = False
        if self._is_paused:
            self._signal(signal.SIGCONT)
            self._is_paused = False
        with (
            contextlib.suppress(BrokenPipeError),  # ``receive`` will tell how it died
            open(self._requests_fd, "w", closefd=False) as requests,
        ):
            json.dump({"do": do, **arguments}, requests)  # in pieces, since it may hold all rows
            requests.write("\n")

    def receive(self, expected_s: float = 0) -> dict[str, Any]:
        """Return the reply, or raise a ``Failure`` if the process dies, hangs or grows too large.

        The reply may take ``expected_s`` longer than the timeout. The driver sleeps meanwhile, and
        wakes only as often as the memory left requires.
        """
        now_s = time.monotonic()
        timeout_at_s = now_s + self.limits.timeout_s + expected_s
        # A turn is disturbed as seldom as is safe. Any other request may allocate much at once.
        is_turn = self._latest_request in TIMED_REQUESTS
        look_at_s = now_s + (self._look_interval_s if is_turn else _SHORTEST_LOOK_INTERVAL_S)
        received = bytearray()
        while not received.endswith(b"\n"):
            wake_at_s = max(min(look_at_s, timeout_at_s), now_s)
            ready = self._ready_pipes(wake_at_s - now_s)
            now_s = time.monotonic()
            overrun_s = now_s - wake_at_s
            if overrun_s > _LATE_S:
                timeout_at_s += overrun_s
            if overrun_s > _SUSPENDED_S:
                self.was_suspended = True

            if self._output in ready:
                self._read_output()
            if self._replies_fd in ready:
                self._read_reply_into(received)
            elif now_s >= timeout_at_s:
                raise self._timeout()
            elif now_s >= look_at_s:
                self._look()
                self.limits.activities.tell()
                look_at_s = now_s + self._look_interval_s
        self._read_output()
        reply: dict[str, Any] = json.loads(received)
        self._check_memory_limit(reply.get("peak_bytes") or 0)
        return reply

    def _ready_pipes(self, timeout_s: float) -> set[object]:
        return {key.fileobj for key, _ in self._selector.select(timeout_s)}

    def _read_reply_into(self, received: bytearray) -> None:
        """Add what has come of the reply. Raise a ``Failure`` if the process has died instead."""
        data = os.read(self._replies_fd, _REPLY_CHUNK_BYTES)
        if not data:
            raise self._death()
        received += data
        if exited := _CHILDS_EXIT.search(received):
            self._signal(signal.SIGKILL)  # for whatever the child had started
            self._switch_to(self._parent)
            raise self._death(childs_exit_code=int(exited[1]))

    def _look(self) -> None:
        """Raise a ``Failure`` if the process has died or must be ended. Else plan the next look."""
        if self._popen.poll() is not None:  # a child of its own may still hold the pipe open
            raise self._death()
        if self.limits.deadline.cuts_off:
            raise OutOfTime
        self._check_memory_limit(self.resident_bytes())
        spare_bytes = machine.available_bytes() - self.limits.reserve_bytes
        if spare_bytes < 0:
            reason = f"the machine ran out of memory at {self.resident_bytes() / 1e6:,.0f} MB"
            raise Failure("oom", reason, may_fit_alone=True)
        soonest_full_s = spare_bytes / (_FASTEST_GROWTH_BYTES_PER_S * self._cores)
        self._look_interval_s = min(
            max(soonest_full_s, _SHORTEST_LOOK_INTERVAL_S), _LONGEST_LOOK_INTERVAL_S
        )

    def _check_memory_limit(self, used_bytes: int) -> None:
        limit_bytes = self.limits.memory_bytes
        if used_bytes > limit_bytes:
            reason = f"{used_bytes / 1e6:,.0f} MB is past memory_limit, {limit_bytes / 1e6:,.0f} MB"
            raise Failure("oom", reason)

    def _read_output(self) -> None:
        """Add to the log what the process has printed, without waiting for more."""
        # A closed pipe may be met, and so unregistered, more than once.
        with contextlib.suppress(BlockingIOError, KeyError):
            if data := os.read(self._output.fileno(), _OUTPUT_CHUNK_BYTES):
                self.log.add(data)
            else:
                self._selector.unregister(self._output)

    def _wait_for_exit(self, timeout_s: float) -> int | None:
        """Return the exit code, or None if the process still runs. Log all that it prints."""
        give_up_at_s = time.monotonic() + timeout_s
        while self._popen.poll() is None and time.monotonic() < give_up_at_s:
            self._read_output()
            time.sleep(_EXIT_POLL_S)
        self._read_output()
        return self._popen.returncode

    def _death(self, childs_exit_code: int | None = None) -> Failure:
        """Return the failure that says how the process, or its forked child, has died."""
        self._read_output()
        code = self._wait_for_exit(_EXIT_WAIT_S) if childs_exit_code is None else childs_exit_code
        if code in (-signal.SIGTERM, -signal.SIGUSR2):
            # A scheduler ends a job by signalling each of its processes. If ours is on its way,
            # the cell must stay unmeasured, and not be saved as crashed.
            time.sleep(_SIGNAL_GRACE_S)
        if code == -signal.SIGKILL and machine.oom_kills() > self._oom_kills_before:
            return Failure("oom", "the kernel killed the worker for memory", may_fit_alone=True)
        output = self.log.text()
        if code == -signal.SIGABRT and any(words in output for words in _LAST_WORDS_OF_OOM):
            return Failure("oom", "the worker aborted on a failed allocation", may_fit_alone=True)
        when = f"during {self._latest_request}"
        if code is not None and code < 0:
            return Failure("crashed", f"the worker died of {_name_of_signal(-code)} {when}")
        last_line = output.strip().rpartition("\n")[2][-_LONGEST_LAST_LINE:]
        return Failure("crashed", f"the worker exited with {code} {when}: {last_line}")

    def _timeout(self) -> Failure:
        """Have the process print where it hangs, and return its failure."""
        self._signal(signal.SIGUSR1)
        self._wait_for_exit(_TRACEBACK_WAIT_S)
        return Failure(
            "timeout",
            f"no answer to {self._latest_request} in {self.limits.timeout_s:g} s; "
            "raise measure.timeout if it is only slow",
        )

    def resident_bytes(self) -> int:
        return machine.resident_bytes(self._serving)

    def cpu_s(self) -> float:
        """Return the CPU time that the process has used, or 0 if it is gone."""
        try:
            times = self._serving.cpu_times()
        except psutil.Error:
            return 0.0
        return float(times.user + times.system)

    def pause(self) -> None:
        """Stop the process until its next request.

        Thread pools spin for a while after a call, which would slow the next worker.
        """
        self._signal(signal.SIGSTOP)
        self._is_paused = True

    def end(self) -> None:
        """Kill the process and any child, and close the pipes.

        A worker holds nothing worth saving, so none is trusted to exit by itself.
        """
        if self.has_child:
            self.end_child()  # waited for, so that its memory is free when this returns
        self._signal(signal.SIGKILL)
        self._popen.wait()
        machine.workers.discard(self._serving)
        self._selector.close()
        self._output.close()
        os.close(self._requests_fd)
        os.close(self._replies_fd)

    def _signal(self, number: int) -> None:
        """Signal the whole group of the serving process, which holds what it has started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._serving.pid, number)


def _name_of_signal(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"

"""The driver's side of one worker, which is started when it is needed, and again if it is lost."""

import enum
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from duelbench.core.abilities import declaration_of
from duelbench.core.cells import Cell
from duelbench.measure.workers.environment import threads_of, variables_of
from duelbench.measure.workers.exporters import Exporter
from duelbench.measure.workers.interpreters import cure_for_a_missing_package, python_of
from duelbench.measure.workers.log import Log
from duelbench.measure.workers.placement import cores_of
from duelbench.measure.workers.process import (
    TIMED_REQUESTS,
    Failure,
    Limits,
    OutOfTime,
    Process,
    failure_in,
)
from duelbench.protocol.job import Job
from duelbench.protocol.replies import (
    Answered,
    Arithmetic,
    Finished,
    Handed,
    Imported,
    Loaded,
    Opened,
    Prepared,
    Profiled,
    Reconsidered,
    Timed,
)

# A worker's residue is the memory that it holds beyond what it held after its first, smallest
# shape. It would count toward the peak of the next cell.
#: With more residue than this share of that first size, a worker is replaced.
_MOST_RESIDUE_SHARE = 0.05
#: Beyond this share of a peak, the cell is measured again, and every later one, by a fresh worker.
_MOST_RESIDUE_IN_A_PEAK = 0.08

#: How many batches the first request for answers covers.
_BATCHES_PER_REQUEST = 20
#: A request for answers costs about 0.1 s of its own, so after a shorter one than this they double.
_SHORT_REQUEST_S = 1.5
#: The most that ``answers_together`` puts into one call.
JOINED_TOKENS = 384

#: What a worker does for each request, in a progress line's words.
_WORK = {
    **dict.fromkeys(["import_backend", "import_model", "fork"], "importing its libraries"),
    "open": "reading the model's config",
    "load": "fetching and loading the model",
    **dict.fromkeys(["prepare", "reconsider"], "making its first calls, with any compiling"),
    **dict.fromkeys(["answer", "answer_together", "printed"], "answering rows"),
    "take_requests": "warming up on rows of all lengths",
    **dict.fromkeys(TIMED_REQUESTS, "being timed"),
    **dict.fromkeys(["end_timing", "finish"], "freeing memory"),
    **dict.fromkeys(["start_profile", "profile_a_round", "end_profile"], "being profiled"),
    "count": "counting the model's arithmetic",
    **dict.fromkeys(["peak_gflops", "bandwidth"], "measuring the machine's peaks"),
    "hand_over": "writing its model",
}


class State(enum.Enum):
    """How far a worker has got. It goes through these in order.

    ``finish`` takes it back to LOADED, ``retire`` to IMPORTED or STOPPED, and ``end`` to STOPPED.
    """

    STOPPED = "has no process"
    IMPORTING = "has been started, and has not answered yet"
    IMPORTED = "has its libraries, and may be a parent that forks the next process"
    OPEN = "has read the model's config"
    LOADED = "has the model in memory"
    PREPARED = "is ready to time one set of inputs"


_STARTING = (State.IMPORTING, State.IMPORTED)
_BEFORE_LOADED = (*_STARTING, State.OPEN)


class FinishedShape(NamedTuple):
    """What a worker tells of a shape once it has let go of it."""

    peak_memory_mb: float | None
    peak_device_memory_mb: float | None
    mapped_mb: float  # of files in its memory, which other processes can share
    has_own_peaks: bool  # false if what earlier shapes left behind weighs on them
    log: str
    #: The files that its program gave: each one's name, and its path.
    files: Mapping[str, str]


class Calibration(NamedTuple):
    """The inputs that a static quantisation is calibrated on."""

    file: Path
    digest: str


class _PreparedShape(NamedTuple):
    timed_file: Path
    reply: Prepared


class Worker:
    """Sends one setup's requests to its process, and keeps track of that process's ``State``.

    A request that fails raises a ``Failure`` and ends the process. ``open`` and ``prepare`` then
    start another.
    """

    def __init__(
        self,
        cell: Cell,
        limits: Limits,
        folders: Mapping[str, Any],
        on_load: Callable[[Cell, Mapping[str, str]], None],
        exporter: Exporter | None = None,
        instance: int = 0,
    ) -> None:
        """Start nothing yet. ``folders`` are the fields of its ``Job`` that say where files lie."""
        self._cell = cell
        self._limits = limits
        self._folders = folders
        self._on_load = on_load
        self._exporter = exporter
        self._instance = instance

        # These describe the present process.
        self.state = State.STOPPED
        self.process: Process | None = None
        self.can_fork = False
        #: Its resident memory just after loading, and 0 while it has no model.
        self.loaded_bytes = 0
        self._children_forked = 0
        self._load_log = ""
        self._calibration_digest: str | None = None
        self._prepared: _PreparedShape | None = None
        self._prepare_s = 0.0
        self._first_resting_bytes = 0

        # These were learned from any process, and are true of the next.
        self.opened: Opened | None = None
        self.loaded: Loaded | None = None
        #: What kept the model from loading, and would do so again.
        self.cannot_load: Failure | None = None
        self._leaks_memory = False
        #: The shape as it was before its profile, which may yet cost the process its life.
        self._before_profile: FinishedShape | None = None

    def start(self) -> None:
        """Begin the imports without waiting, so that several workers overlap theirs."""
        if self.state is not State.STOPPED or self.cannot_load:
            return
        python = python_of(self._cell)
        line_fd = self._exporter.line_fd if self._exporter else None
        try:
            self.process = Process(python, variables_of(self._cell), self._limits, line_fd)
        except Failure as failure:
            self.cannot_load = failure
            return
        self.process.send("import_backend", **self._job())
        self.state = State.IMPORTING
        self._load_log = ""
        self._children_forked = 0

    def _job(self) -> dict[str, Any]:
        """Return the fields of its ``Job``.

        Later processes get the first one's commit, whatever has been pushed to the Hub since.
        """
        setup = self._cell.setup
        resolved = {"threads": threads_of(setup), "cores": cores_of(setup, self._instance)}
        job = asdict(Job.of(self._cell.workload, setup, **resolved, **self._folders))
        commit = self.loaded["facts"].get("model_commit") if self.loaded else None
        if commit and self._children_forked:
            job["revision"] = commit
        return job

    def open(self) -> Opened:
        """Get at least as far as OPEN, and return what the model's config says."""
        self.start()
        if self.cannot_load:
            raise self.cannot_load
        if self.state is State.IMPORTING:
            imported: Imported = self.receive("import_backend")
            self.can_fork = imported["can_fork"]
            self.state = State.IMPORTED
        if self.state is State.IMPORTED:
            self._open_in_a_fresh_process()
        assert self.opened is not None
        return self.opened

    def _open_in_a_fresh_process(self) -> None:
        """Go on in a forked child where that is safe, and else in the process that imported."""
        assert self.process is not None
        # Once one child has been there, the parent makes its imports, to spare all later ones.
        if self._children_forked == 1:
            imported: Imported = self._ask("import_model", **self._job())
            self.can_fork = imported["can_fork"]
        if self.can_fork:
            self.process.adopt(self._ask("fork", pause=False)["pid"])
        self.opened = self._ask("open", **self._job())
        self.state = State.OPEN
        if self.can_fork:
            self._children_forked += 1

    @property
    def renewal_s(self) -> float:
        """About how long a forked process would take to get this far."""
        assert self.loaded is not None
        return self.loaded["build_s"] + self._prepare_s

    def prepare(
        self, timed: Path, checked: Path, calibration: Calibration | None = None
    ) -> Prepared:
        """Get to PREPARED for the inputs in these files, from any state.

        ``calibration`` is used only if the setup needs it.
        """
        if self._prepared and self._prepared.timed_file == timed:
            return self._prepared.reply
        if self.state is State.PREPARED:
            self.finish()
        needs_calibration = self._cell.setup.needs_calibration
        self._load(calibration if needs_calibration else None)
        assert self.process is not None
        self.process.log = Log()
        started_s = time.monotonic()
        reply: Prepared = self._ask("prepare", timed=str(timed), checked=str(checked))
        self._prepare_s = time.monotonic() - started_s
        self._prepared = _PreparedShape(timed, reply)
        self.state = State.PREPARED
        return reply

    def _load(self, calibration: Calibration | None) -> None:
        """Get to LOADED. A model that was calibrated on other rows is loaded anew."""
        digest = calibration.digest if calibration else None
        if calibration and self.state is State.LOADED and digest != self._calibration_digest:
            self.retire()
            self._load_log = ""
        self.open()
        if self.state is not State.OPEN:
            return
        assert self.process is not None
        arguments: dict[str, Any] = {"calibration": str(calibration.file)} if calibration else {}
        loaded: Loaded = self._ask("load", **arguments)
        self.loaded = loaded
        self.state = State.LOADED
        self.loaded_bytes = max(self.process.resident_bytes(), 1)
        self._calibration_digest = digest
        self._load_log = self._load_log or self.process.log.text()
        self._on_load(self._cell, loaded["facts"])

    def reconsider(self) -> Prepared | None:
        """Have the same inputs prepared in another way, after their outputs were found wrong.

        Return None if the backend has no other way.
        """
        assert self._prepared is not None
        started_s = time.monotonic()
        reply: Reconsidered = self._ask("reconsider")
        self._prepare_s += time.monotonic() - started_s
        if reply["prepared"]:
            self._prepared = _PreparedShape(self._prepared.timed_file, reply["prepared"])
        return reply["prepared"]

    def answers(self, file: Path, batches: int, given: list[Any] | None = None) -> list[Any]:
        """Return the answer for each row of the file, which holds that many batches.

        They are asked for in parts, so that ``measure.timeout`` does not have to cover all rows.
        A generator is led along ``given``, which has a text for each row.
        """
        answers: list[Any] = []
        start = 0
        batches_per_request = _BATCHES_PER_REQUEST
        most_rows_in_a_batch = len(given or ()) // max(batches - 1, 1)  # the last may be short
        while start < batches:
            stop = start + batches_per_request
            most_rows = batches_per_request * most_rows_in_a_batch
            unanswered = None if given is None else given[len(answers) :][:most_rows]
            asked_at_s = time.monotonic()
            reply = self._ask("answer", file=str(file), given=unanswered, start=start, stop=stop)
            answers += _answers_in(reply)
            if time.monotonic() - asked_at_s < _SHORT_REQUEST_S:
                batches_per_request *= 2
            start = stop
        return answers

    def answers_together(self, file: Path) -> list[Any]:
        """Return the answers for a file of single texts sooner, by joining them into batches.

        The larger calls leave their mark on the worker's memory, so it retires afterwards.
        """
        reply = self._ask(
            "answer_together", expected_s=math.inf, file=str(file), most_tokens=JOINED_TOKENS
        )
        self.retire()
        return _answers_in(reply)

    def printed(self, file: Path, labels: list[str]) -> list[Any]:
        """Return the answers for a few batches, as a handed-over script would print them."""
        return _answers_in(self._ask("printed", file=str(file), labels=labels))

    def hand_over(self, folder: Path) -> Handed:
        """Have it write its model into the folder, prepared as it is."""
        reply: Handed = self._ask("hand_over", folder=str(folder))
        return reply

    def turn(
        self,
        calls: int,
        lead_in: int,
        expected_s: float,
        pause: bool = True,
        core: int | None = None,
    ) -> Timed:
        """Time ``calls`` calls after ``lead_in`` untimed ones, beginning on ``core``.

        A turn that spans a suspension is taken again, since a call's time may include that.
        """
        while True:
            reply: Timed = self._ask(
                "turn", expected_s=expected_s, pause=pause, calls=calls, lead_in=lead_in, core=core
            )
            assert self.process is not None
            if not self.process.was_suspended:
                return reply

    def give_up(self, failure: Failure) -> None:
        """Take note of a failure with no other worker to blame. What is missing stays missing."""
        if failure.status == "unavailable" and self.loaded is None:
            self.cannot_load = failure

    def end_timing(self) -> None:
        """Have it read the shape's peaks now, and keep its program for a profile."""
        self._before_profile = _shape_of(self._ask("end_timing"), self.log(), has_own_peaks=True)

    def start_profile(self, batches: int, call_ms: float) -> None:
        self._ask("start_profile", batches=batches, call_ms=call_ms)

    def profile_a_round(self) -> None:
        self._ask("profile_a_round")

    def end_profile(self) -> Profiled:
        reply: Profiled = self._ask("end_profile")
        return reply

    def count(self, timed: Path, batches: int) -> Arithmetic:
        """Have plain PyTorch count the arithmetic of the batches that a profile covers."""
        self._load(None)
        reply: Arithmetic = self._ask("count", timed=str(timed), batches=batches)
        return reply

    def measure_peak(self, request: str, of: str | int, threads: int) -> float:
        """Ask plain PyTorch for ``peak_gflops`` or ``bandwidth``."""
        return float(self._ask(request, of=of, threads=threads)["value"])

    def finish(self) -> FinishedShape:
        """Have it let go of the prepared shape. It retires if it is unfit for another."""
        before_profile, self._before_profile = self._before_profile, None
        if before_profile and self.state is not State.PREPARED:
            return before_profile
        reply: Finished = self._ask("finish")
        self.state = State.LOADED
        self._prepared = None
        log = self.log()

        resting_bytes = reply["resting_bytes"] or 0
        self._first_resting_bytes = self._first_resting_bytes or resting_bytes
        residue_bytes = resting_bytes - self._first_resting_bytes
        # If this shape left much behind, so did the first, unseen; and this peak includes it.
        peak_bytes = reply["peak_bytes"] or resting_bytes
        # What a profile has left came after the peak, and has made the worker retire by itself.
        is_from_profile = bool(before_profile) and not reply["reusable"]
        has_own_peaks = is_from_profile or residue_bytes <= _MOST_RESIDUE_IN_A_PEAK * peak_bytes
        if not has_own_peaks:
            self._leaks_memory = True
        has_grown = residue_bytes > _MOST_RESIDUE_SHARE * self._first_resting_bytes
        if self._leaks_memory or has_grown or not reply["reusable"]:
            self.retire()

        return _shape_of(reply, log, has_own_peaks=has_own_peaks)

    def log(self) -> str:
        """Return what the first load printed, and then what the present shape has."""
        return self._load_log + (self.process.log.text() if self.process else "")

    def retire(self) -> None:
        """Make way for a fresh process. A parent stays, so that its imports are not repeated."""
        if self.state in _STARTING:
            return
        if self.process and self.process.has_child and self.process.end_child():
            self.process.log = Log()
            self._go_back_to(State.IMPORTED)
        else:
            self.end()

    def end(self) -> None:
        """End its process, and any parent of that."""
        if self.process:
            self.process.end()
        self.process = None
        self._go_back_to(State.STOPPED)

    def _go_back_to(self, state: State) -> None:
        self.state = state
        self.loaded_bytes = 0
        self._prepared = None
        self._first_resting_bytes = 0

    def _ask(
        self, request: str, *, expected_s: float = 0, pause: bool = True, **arguments: Any
    ) -> Any:
        """Send a request, and return its reply. See ``receive``."""
        self.send(request, **arguments)
        return self.receive(request, expected_s, pause)

    def send(self, request: str, **arguments: Any) -> None:
        """Send a request without waiting for its reply."""
        assert self.process is not None
        self.process.send(request, **arguments)

    def receive(self, request: str, expected_s: float = 0, pause: bool = True) -> Any:
        """Return the reply, which may take ``expected_s`` longer than ``measure.timeout``.

        With ``pause``, the process is then stopped until its next request.
        """
        assert self.process is not None
        work = self._work_for(request)
        is_timed = request in TIMED_REQUESTS
        who = self._cell.label
        if self._instance and not is_timed:  # instances get ready each by itself
            who += f" #{self._instance + 1}"
        try:
            with self._limits.activities.doing(who, work, is_timed):
                reply = self.process.receive(expected_s)
            if "status" in reply:
                raise self._failure_in(reply)
        except Failure as failure:
            self._learn_from(failure)
            self.end()
            raise
        if pause:
            self.process.pause()
        return reply

    def _learn_from(self, failure: Failure) -> None:
        """Add to a failure what only this worker knows, and remember one that will come again."""
        failure.log = self.log()
        # A card that is full, or takes one process only, fails in too many ways to list.
        if self._cell.setup.device == "cuda" and failure.status != "unsupported":
            failure.may_fit_alone = not isinstance(failure, OutOfTime)
        # What kept the model from loading will do so again; chance and other processes may not.
        may_be_chance = (
            failure.status == "crashed"
            or failure.may_fit_alone
            or (failure.status == "error" and self.state in _STARTING)
        )
        if self.state in _BEFORE_LOADED and not may_be_chance:
            self.cannot_load = failure

    def _work_for(self, request: str) -> str:
        if request in ("load", "prepare") and declaration_of(self._cell.setup).is_exported:
            return "building or loading its graph"
        return _WORK[request]

    def _failure_in(self, reply: dict[str, str]) -> Failure:
        """Return the failure in a reply, with the way to install a package that is missing."""
        reason = reply["reason"]
        if reply.get("missing") == "package":
            reason += f"; {cure_for_a_missing_package(self._cell.setup)}"
        return failure_in(reply | {"reason": reason})


def _shape_of(reply: Finished, log: str, *, has_own_peaks: bool) -> FinishedShape:
    return FinishedShape(
        peak_memory_mb=megabytes_of(reply["peak_bytes"]),
        peak_device_memory_mb=megabytes_of(reply["device_peak_bytes"]),
        mapped_mb=megabytes_of(reply["mapped_bytes"]) or 0,
        has_own_peaks=has_own_peaks,
        log=log,
        files=reply["files"],
    )


def megabytes_of(size_bytes: int | None) -> float | None:
    return None if size_bytes is None else size_bytes / 1e6


def _answers_in(reply: Answered) -> list[Any]:
    if reply["answers"] is None:
        raise Failure("mismatch", "its outputs for some rows hold NaN or infinity")
    return reply["answers"]

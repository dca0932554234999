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
from duelbench.measure.workers.environment import python_of, threads_of, variables_of
from duelbench.measure.workers.exporters import Exporter
from duelbench.measure.workers.log import Log
from duelbench.measure.workers.process import Failure, Limits, OutOfTime, Process, failure_in
from duelbench.protocol.job import Job
from duelbench.protocol.replies import (
    Answered,
    Finished,
    Handed,
    Imported,
    Loaded,
    Opened,
    Prepared,
    Reconsidered,
    Timed,
)

#: A worker that holds this much more than after its first, smallest shape is replaced,
#: or the next cell's peak would include what earlier ones left behind.
_MOST_RESIDUE = 0.05
#: Beyond this share of a peak, the cell is measured again, and every later one, by a fresh worker.
_MOST_IN_A_PEAK = 0.08
_BATCHES_PER_REQUEST = 20
#: A request for answers costs about 0.1 s of its own, so one as short as this grows.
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
    "turn": "being timed",
    "finish": "freeing memory",
    "hand_over": "writing its model",
}


class State(enum.Enum):
    """In this order. ``finish`` goes back to LOADED, ``retire`` to IMPORTED, ``end`` further."""

    STOPPED = "has no process"
    IMPORTING = "has been started, and has not answered yet"
    IMPORTED = "has its libraries, and may be a parent that forks the next process"
    OPEN = "has read the model's config"
    LOADED = "has the model in memory"
    PREPARED = "is ready to time one set of inputs"


_STARTING = (State.IMPORTING, State.IMPORTED)


class Peaks(NamedTuple):
    """What is known of a shape once it is finished."""

    host_mb: float | None
    card_mb: float | None
    are_own: bool  # false if what earlier shapes left behind weighs on them
    log: str


class Calibration(NamedTuple):
    file: Path
    digest: str


class Worker:
    def __init__(
        self,
        cell: Cell,
        limits: Limits,
        folders: Mapping[str, Any],
        on_load: Callable[[Cell, Mapping[str, str]], None],
        exporter: Exporter | None = None,
    ) -> None:
        """``folders`` are the fields of its ``Job`` that say where it may write."""
        self._exporter = exporter
        self._cell, self._limits, self._folders, self._on_load = cell, limits, folders, on_load
        self.state = State.STOPPED
        # Of the present process
        self.process: Process | None = None
        self.loaded_bytes = 0
        self._load_log = ""
        self._prepared: tuple[Path, Prepared] | None = None
        self._first_resting_bytes = 0
        self._calibrated_on: str | None = None
        self.can_fork, self._forks = False, 0
        self._prepare_s = 0.0
        # Learned from any process, and true of the next
        self.opened: Opened | None = None
        self.loaded: Loaded | None = None
        self.cannot_load: Failure | None = None
        self._leaks_memory = False

    def start(self) -> None:
        """Begin the imports without waiting, so that several workers overlap theirs."""
        if self.state is not State.STOPPED or self.cannot_load:
            return
        python, variables = python_of(self._cell.setup), variables_of(self._cell)
        line_fd = self._exporter.line_fd if self._exporter else None
        try:
            self.process = Process(python, variables, self._limits, line_fd)
        except Failure as failure:
            self.cannot_load = failure
            return
        self.process.send("import_backend", **self._job())
        self.state, self._load_log, self._forks = State.IMPORTING, "", 0

    def _job(self) -> dict[str, Any]:
        """Later processes get the first one's commit, whatever has been pushed to the Hub since."""
        setup, commit = self._cell.setup, self.loaded and self.loaded["facts"].get("model_commit")
        job = Job.of(self._cell.workload, setup, threads=threads_of(setup), **self._folders)
        return asdict(job) | ({"revision": commit} if commit and self._forks else {})

    def open(self) -> Opened:
        self.start()
        if self.cannot_load:
            raise self.cannot_load
        if self.state is State.IMPORTING:
            imported: Imported = self._receive("import_backend")
            self.state, self.can_fork = State.IMPORTED, imported["can_fork"]
        if self.state is State.IMPORTED:
            if self._forks == 1:
                self.can_fork = self._ask("import_model", **self._job())["can_fork"]
            if self.can_fork:
                child = self._ask("fork", pause=False)["pid"]
                assert self.process is not None
                self.process.adopt(child)
            self.opened, self.state = self._ask("open", **self._job()), State.OPEN
            self._forks += self.can_fork
        assert self.opened is not None
        return self.opened

    @property
    def renewal_s(self) -> float:
        """About how long a forked process would take to get this far."""
        assert self.loaded is not None
        return self.loaded["build_s"] + self._prepare_s

    def prepare(self, timed: Path, checked: Path, given: Calibration | None = None) -> Prepared:
        """Get to PREPARED for the inputs in these files, from any state."""
        if self._prepared and self._prepared[0] == timed:
            return self._prepared[1]
        if self.state is State.PREPARED:
            self.finish()
        calibration = given if self._cell.setup.precision.needs_calibration else None
        if calibration and self.state is State.LOADED and calibration.digest != self._calibrated_on:
            self.retire()
            self._load_log = ""
        self.open()
        assert self.process is not None
        if self.state is State.OPEN:
            rows = {"calibration": str(calibration.file)} if calibration else {}
            loaded = self.loaded = self._ask("load", 0, True, **rows)
            self._calibrated_on = calibration.digest if calibration else None
            self.state, self.loaded_bytes = State.LOADED, max(self.process.resident_bytes(), 1)
            self._load_log = self._load_log or self.process.log.text()
            self._on_load(self._cell, loaded["facts"])
        self.process.log, started = Log(), time.monotonic()
        self._prepared = timed, self._ask("prepare", timed=str(timed), checked=str(checked))
        self.state, self._prepare_s = State.PREPARED, time.monotonic() - started
        return self._prepared[1]

    def reconsider(self) -> Prepared | None:
        """After wrong outputs: the same inputs, prepared in another way, if the backend has one."""
        assert self._prepared is not None
        started = time.monotonic()
        reply: Reconsidered = self._ask("reconsider")
        self._prepare_s += time.monotonic() - started
        self._prepared = self._prepared[0], reply["prepared"] or self._prepared[1]
        return reply["prepared"]

    def answers(self, file: Path, batches: int, given: list[Any] | None = None) -> list[Any]:
        """In parts, so that ``measure.timeout`` does not have to cover all rows."""
        answers: list[Any] = []
        start, count = 0, _BATCHES_PER_REQUEST
        while start < batches:
            part, asked = {"start": start, "stop": (start := start + count)}, time.monotonic()
            rest = given and given[len(answers) :]
            reply: Answered = self._ask("answer", 0, True, file=str(file), given=rest, **part)
            answers += _answers_in(reply)
            count *= 2 if time.monotonic() - asked < _SHORT_REQUEST_S else 1
        return answers

    def answers_together(self, file: Path) -> list[Any]:
        """Of single texts. The larger calls leave their mark on its memory, so it retires."""
        asked = {"file": str(file), "most_tokens": JOINED_TOKENS}
        reply: Answered = self._ask("answer_together", math.inf, True, **asked)
        self.retire()
        return _answers_in(reply)

    def printed(self, file: Path, labels: list[str]) -> list[Any]:
        """Return the answers for a few batches, as a handed-over script would print them."""
        return _answers_in(self._ask("printed", file=str(file), labels=labels))

    def hand_over(self, folder: Path) -> Handed:
        """Have it write its model, prepared as it is."""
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
        """Taken again after a suspension, which a call's time may include."""
        while True:
            asked = {"calls": calls, "lead_in": lead_in, "core": core}
            reply: Timed = self._ask("turn", expected_s, pause, **asked)
            if not (self.process and self.process.was_suspended):
                return reply

    def give_up(self, failure: Failure) -> None:
        """It failed with no other worker to blame. What is missing then stays missing."""
        if failure.status == "unavailable" and self.loaded is None:
            self.cannot_load = failure

    def finish(self) -> Peaks:
        reply: Finished = self._ask("finish")
        self.state, self._prepared, log = State.LOADED, None, self.log()
        resting = reply["resting_bytes"] or 0
        first = self._first_resting_bytes = self._first_resting_bytes or resting
        # If this shape left much behind, so did the first, unseen; and this peak includes it.
        are_own = resting - first <= _MOST_IN_A_PEAK * (reply["peak_bytes"] or resting)
        self._leaks_memory |= not are_own
        if self._leaks_memory or not reply["reusable"] or resting - first > _MOST_RESIDUE * first:
            self.retire()
        host, card = reply["peak_bytes"], reply["device_peak_bytes"]
        return Peaks(host and host / 1e6, card and card / 1e6, are_own, log)

    def log(self) -> str:
        """What the first load printed, then the present shape."""
        return self._load_log + (self.process.log.text() if self.process else "")

    def retire(self) -> None:
        """Make way for a fresh process. A parent stays, so that its imports are not repeated."""
        if self.state in _STARTING:
            return
        if self.process and self.process.has_child and self.process.end_child():
            self.process.log = Log()
            self._become(State.IMPORTED)
        else:
            self.end()

    def end(self) -> None:
        if self.process:
            self.process.end()
        self.process = None
        self._become(State.STOPPED)

    def _become(self, state: State) -> None:
        self.state, self._prepared = state, None
        self.loaded_bytes = self._first_resting_bytes = 0

    def _ask(self, do: str, expected_s: float = 0, pause: bool = True, **arguments: Any) -> Any:
        assert self.process is not None
        self.process.send(do, **arguments)
        return self._receive(do, expected_s, pause)

    def _receive(self, do: str, expected_s: float = 0, pause: bool = True) -> Any:
        assert self.process is not None
        try:
            work, is_timed = self._work_for(do), do == "turn"
            with self._limits.activities.doing(self._cell.label, work, is_timed):
                reply = self.process.receive(expected_s)
            if "status" in reply:
                raise self._failure_in(reply)
        except Failure as failure:
            failure.log = self.log()
            # A card that is full, or takes one process only, fails in too many ways to list.
            if self._cell.setup.device == "cuda" and failure.status != "unsupported":
                failure.may_fit_alone = not isinstance(failure, OutOfTime)
            # What kept the model from loading will do so again; chance and neighbours may not.
            is_chance = failure.status == "crashed" or failure.may_fit_alone
            is_chance |= failure.status == "error" and self.state in _STARTING
            if self.state in (*_STARTING, State.OPEN) and not is_chance:
                self.cannot_load = failure
            self.end()
            raise
        if pause:
            self.process.pause()
        return reply

    def _work_for(self, do: str) -> str:
        if do in ("load", "prepare") and declaration_of(self._cell.setup).is_exported:
            return "building or loading its graph"
        return _WORK[do]

    def _failure_in(self, reply: dict[str, str]) -> Failure:
        reason, install = reply["reason"], self._cell.setup.install
        if reply.get("missing") == "package":
            reason += f"; in duelbench's checkout run: {install}" if install else "; install it"
        return failure_in(reply | {"reason": reason})


def _answers_in(reply: Answered) -> list[Any]:
    if reply["answers"] is None:
        raise Failure("mismatch", "its outputs for some rows hold NaN or infinity")
    return reply["answers"]

"""One setup over the shapes of a heat: its worker is started when needed, and again if lost."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from duelbench.cells import Cell, Workload
from duelbench.errors import StoreError
from duelbench.measure import machine
from duelbench.measure.log import Log
from duelbench.measure.process import Failure, Limits, Process
from duelbench.measure.turns import Turn
from duelbench.worker.job import Job
from duelbench.worker.replies import Finished, Loaded, Opened, Prepared, Timed

#: A worker that holds this much more than after its first, smallest shape is replaced,
#: or the next cell's peak would include what earlier ones left behind.
_MOST_RESIDUE = 0.05
#: Beyond this share of a peak, the cell is measured again, and every later one, by a fresh worker.
_MOST_IN_A_PEAK = 0.08


@dataclass(frozen=True)
class Peaks:
    """What is known of a shape once it is finished."""

    host_bytes: int | None
    device_bytes: int | None
    are_own: bool  # false if what earlier shapes left behind weighs on them
    log: str


class Runner:
    def __init__(
        self, cell: Cell, limits: Limits, scratch: Path, on_load: Callable[[Loaded], None]
    ):
        self.setup = cell.setup
        self.python = cell.setup.python or sys.executable
        self.threads = cell.setup.threads or machine.usable_cores()
        self.process: Process | None = None
        self.opened: Opened | None = None  # these two outlive the process
        self.loaded: Loaded | None = None
        self.loaded_bytes = 0  # 0 while no model is in memory
        self._cell, self._limits, self._on_load = cell, limits, on_load
        self._scratch_root, self._scratch = scratch, ""
        self._lasting: Failure | None = None
        self._prepared: tuple[Workload, Prepared] | None = None
        self._is_opening = self._hoards = False
        self._resting_bytes: int | None = None
        self._load_log = ""

    def start(self) -> None:
        """Begin the imports without waiting, so that several workers overlap theirs."""
        if self.process or self._lasting:
            return
        threads = str(self.threads)
        environment = os.environ | {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        try:
            self._scratch_root.mkdir(parents=True, exist_ok=True)
            self._scratch = self._scratch or tempfile.mkdtemp(dir=self._scratch_root)
        except OSError as error:
            raise StoreError.of("write", self._scratch_root, error) from None
        try:
            self.process = Process(self.python, environment, self._limits)
        except Failure as failure:
            self._lasting = failure
            return
        self.process.send("open", **asdict(self._job()))
        self._is_opening, self._load_log = True, ""

    def open(self) -> None:
        self.start()
        if self._lasting and not self.process:
            raise self._lasting
        if self._is_opening:
            self._is_opening = False
            self.opened = self._receive()

    def prepare(self, workload: Workload) -> Prepared:
        if self._prepared and self._prepared[0] == workload:
            return self._prepared[1]
        if self._prepared:
            self.finish()
        self.open()
        assert self.process is not None
        if not self.loaded_bytes:
            loaded = self.loaded = self._ask("load")
            self.loaded_bytes = max(self.process.resident_bytes(), 1)
            self._load_log = self.process.log.text()
            self._on_load(loaded)
        self.process.log = Log()
        shape = {name: getattr(workload, name) for name in ("batch", "seq_len", "new_tokens")}
        self._prepared = workload, self._ask("prepare", **shape)
        return self._prepared[1]

    def turn(self, calls: int, lead_in: int, expected_s: float, pause: bool = True) -> Turn:
        reply: Timed = self._ask("turn", expected_s, pause, calls=calls, lead_in=lead_in)
        return Turn(reply["latency_ms"], reply["first_token_ms"])

    def finish(self) -> Peaks:
        reply: Finished = self._ask("finish")
        log = self.log()
        self._prepared = None
        resting = reply["resting_bytes"] or 0
        self._resting_bytes = self._resting_bytes or resting
        residue = resting - self._resting_bytes
        # If this shape left much behind, so did the first, unseen; and this peak includes it.
        is_own = residue <= _MOST_IN_A_PEAK * (reply["peak_bytes"] or resting)
        self._hoards |= not is_own
        if self._hoards or not reply["reusable"] or residue > _MOST_RESIDUE * self._resting_bytes:
            self.end()
        return Peaks(reply["peak_bytes"], reply["device_peak_bytes"], is_own, log)

    def log(self) -> str:
        """What loading printed, then the present shape."""
        return self._load_log + (self.process.log.text() if self.process else "")

    def end(self) -> None:
        if self.process:
            self.process.end()
        self.process = self._prepared = self._resting_bytes = None
        self.loaded_bytes, self._is_opening = 0, False

    def close(self) -> None:
        """For good. Until then the scratch folder stays, which spares a new worker its export."""
        self.end()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _ask(self, do: str, expected_s: float = 0, pause: bool = True, **arguments: Any) -> Any:
        assert self.process is not None
        self.process.send(do, **arguments)
        return self._receive(expected_s, pause)

    def _receive(self, expected_s: float = 0, pause: bool = True) -> Any:
        assert self.process is not None
        try:
            reply = self.process.receive(expected_s)
            if "status" in reply:
                raise self._failure_in(reply)
        except Failure as failure:
            failure.log = self.log()
            # What kept the model from loading will do so again; chance and neighbours may not.
            if not self.loaded_bytes and failure.status != "crashed" and not failure.may_fit_alone:
                self._lasting = failure
            self.end()
            raise
        if pause:
            self.process.pause()
        return reply

    def _failure_in(self, reply: dict[str, str]) -> Failure:
        reason = reply["reason"]
        if reply.get("missing") == "package":
            install = self.setup.framework.install
            reason += f"; in duelbench's checkout run: {install}" if install else "; install it"
        return Failure(reply["status"], reason, may_fit_alone=reply["status"] == "oom")

    def _job(self) -> Job:
        workload, setup = self._cell.workload, self.setup
        return Job(
            backend=setup.framework.target,
            backend_path=setup.framework.path,
            mode=setup.mode,
            scratch=self._scratch,
            source=workload.model.source,
            revision=workload.model.revision,
            config=json.loads(workload.model.config_json),
            trust_remote_code=workload.model.trust_remote_code,
            weights=workload.weights,
            seed=workload.seed,
            task=workload.task,
            device=setup.device,
            device_index=setup.device_index,
            dtype=setup.dtype,
            threads=self.threads,
            autograd=setup.autograd,
        )

"""Take a sweep from whatever its folder holds to the end. Sweeps, resumes and re-runs meet here."""

import contextlib
import functools
import importlib
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from duelbench.cells import heats_of
from duelbench.commands.progress import Meter
from duelbench.config import stored
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.launch.guard import Guard, Scope
from duelbench.launch.watch import Watch
from duelbench.measure.heat import Listener, measure_heat
from duelbench.report import answer, environment, terminal
from duelbench.results import ANSWERS, Record, Result
from duelbench.store.address import default_uri, sqlite_path, without_password
from duelbench.store.cellfiles import Saved
from duelbench.store.folder import Contents, Sweep

if TYPE_CHECKING:
    from duelbench.store.upload import Uploader


class _FirstFailure(Exception):
    pass


def store_opener(uri: str, experiment: str | None) -> Callable[[], "Uploader"]:
    """A server may be down, so it is asked at once. A local file can wait until it is needed."""

    @functools.cache
    def open_store() -> "Uploader":
        from duelbench.store.upload import Uploader

        return Uploader(uri, experiment)

    if not sqlite_path(uri):
        open_store()
    return open_store


def complete(
    sweep: Sweep,
    contents: Contents,
    open_store: Callable[[], "Uploader"],
    must_match: Scope = "heat",
    epilogue: Callable[[list[Record]], None] = lambda records: None,
) -> int:
    """Returns the exit code."""
    measure = _measure_here if sweep.launcher().name == "basic" else _measure_in_jobs
    try:
        with (
            contextlib.suppress(_FirstFailure),
            Meter(contents.unfinished, sweep.plan.settings.measure) as meter,
        ):
            measure(_Intake(sweep, meter, open_store), contents, must_match)
        return _conclude(sweep, open_store(), epilogue)
    except (KeyboardInterrupt, DuelbenchError):
        print(f"\nFinished cells are kept. To go on: {_resume_command(sweep)}", file=sys.stderr)
        raise


@dataclass
class _Intake:
    """What happens to cells once they are on disk."""

    sweep: Sweep
    meter: Meter
    open_store: Callable[[], "Uploader"]
    waiting: list[Saved] = field(default_factory=list)
    is_uploading: bool = True

    def get_ready(self) -> None:
        """Imports that take seconds, and a new store's creation, while nothing is timed."""
        self.open_store()
        importlib.import_module("duelbench.report.bundle")

    def take(self, saved: list[Saved]) -> None:
        self.waiting += saved
        has_failed = any(cell.record.status not in ANSWERS for cell in saved)
        if has_failed and self.sweep.plan.settings.fail_fast:
            self.meter.say("Stopping at the first failure (fail_fast=true).")
            raise _FirstFailure

    def upload(self) -> None:
        saved, self.waiting = self.waiting, []
        try:
            if saved and self.is_uploading:
                self.open_store().upload(self.sweep, saved)
        except StoreError as error:
            self.is_uploading = False
            kept = f"Measuring goes on, and results are kept in {self.sweep.folder}."
            self.meter.say(f"{error}\n{kept}")


def _measure_here(intake: _Intake, contents: Contents, must_match: Scope) -> None:
    sweep, meter = intake.sweep, intake.meter

    def finished(results: list[Result]) -> None:
        saved = sweep.save(results)
        meter.finished([cell.record for cell in saved])
        intake.take(saved)
        intake.upload()

    guard = Guard(contents.saved, must_match)
    listener = Listener(finished, meter.say, meter.starting, intake.get_ready, guard.check_worker)
    for heat in heats_of(cell for rivals in contents.unfinished for cell in rivals):
        measure_heat(heat, sweep.plan.settings, sweep.scratch, listener)


def _measure_in_jobs(intake: _Intake, contents: Contents, must_match: Scope) -> None:
    def arrived(saved: list[Saved]) -> None:
        intake.meter.arrived([cell.record for cell in saved])
        intake.take(saved)

    if contents.unfinished:
        intake.get_ready()
        watch = Watch(intake.sweep, intake.meter.say, arrived, intake.upload)
        watch.run(contents.unfinished, must_match)


def _conclude(sweep: Sweep, uploader: "Uploader", epilogue: Callable[[list[Record]], None]) -> int:
    from duelbench.report.bundle import report_files

    contents = sweep.read()
    records = [cell.record for cell in contents.saved]
    console = terminal.console_for()
    terminal.print_results(console, records)
    epilogue(records)
    is_good = not contents.unfinished and all(record.status in ANSWERS for record in records)
    console.print(f"\nCells:   {answer.tally(records)}")
    reports = report_files(records, sweep.gaps(contents))
    sweep.save_reports(reports)
    console.print(f"Report:  {_near(sweep.folder / 'report.html')}", soft_wrap=True)
    uploader.forget()
    uploader.upload(sweep, contents.saved)
    uploader.summarise(sweep, " ".join(answer.sentences(records)), reports, is_good)
    is_default = uploader.uri == default_uri()
    store = [] if is_default else [f"mlflow.tracking_uri={without_password(uploader.uri)}"]
    console.print(f"MLflow:  {shlex.join([*program(), 'ui', *store])}", soft_wrap=True)
    for line in (*environment.mixed_hardware(records), *contents.damage):
        console.print(line, soft_wrap=True)
    if contents.unfinished:
        missing = sum(map(len, contents.unfinished))
        console.print(f"{missing} cells are left: {_resume_command(sweep)}", soft_wrap=True)
    return 0 if is_good else 1


def program() -> list[str]:
    """How the user can start this program again, also where its environment is not activated."""
    script = Path(sys.executable).with_name("duelbench")
    if shutil.which("duelbench") == str(script):
        return ["duelbench"]
    if Path(sys.argv[0]).name == "run.py":
        return [_near(Path(sys.executable)), sys.argv[0]]
    return [_near(script)] if script.exists() else [_near(Path(sys.executable)), "-m", "duelbench"]


def _near(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _resume_command(sweep: Sweep) -> str:
    command = [*program(), "resume", _near(sweep.folder)]
    try:
        stored.require_consent(sweep.plan.cells, also=sweep.launcher().choices_of_code())
    except BadInput:
        command.append("--trust")
    return shlex.join(command)

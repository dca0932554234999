"""Take a sweep from whatever its folder holds to the end. Sweeps, resumes and re-runs meet here."""

import contextlib
import functools
import importlib
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from duelbench.analysis import results_of
from duelbench.cells import Race
from duelbench.commands.progress import Meter
from duelbench.config import stored
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.launch.sameness import SameEquipment, Scope
from duelbench.launch.watch import Watch
from duelbench.measure.measuring import measure
from duelbench.report import answer, environment, terminal
from duelbench.results import ANSWERS, Result
from duelbench.secrecy import without_password
from duelbench.store.address import default_uri, sqlite_path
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


def run_sweep(
    sweep: Sweep,
    contents: Contents,
    open_store: Callable[[], "Uploader"],
    must_match: Scope = "heat",
    epilogue: Callable[[list[Result]], None] = lambda results: None,
    output: TextIO | None = None,
) -> int:
    """Returns the exit code."""
    try:
        with (
            contextlib.suppress(_FirstFailure),
            Meter(contents.unfinished, sweep.plan.settings.measure) as meter,
        ):
            run = _Run(sweep, contents, must_match, meter, open_store)
            if sweep.launcher().name == "basic":
                run.measure_here()
            elif contents.unfinished:
                run.importing()
                Watch(sweep, meter.say, run.arrived, run.upload).run(
                    contents.unfinished, must_match
                )
        return _conclude(sweep, open_store(), epilogue, output)
    except (KeyboardInterrupt, DuelbenchError):
        print(f"\nFinished cells are kept. To go on: {_resume_command(sweep)}", file=sys.stderr)
        raise


class _Run(SameEquipment):
    """Shows progress, and passes finished cells on to the folder and to MLflow."""

    def __init__(
        self,
        sweep: Sweep,
        contents: Contents,
        must_match: Scope,
        meter: Meter,
        open_store: Callable[[], "Uploader"],
    ) -> None:
        super().__init__(contents.saved, must_match)
        self._sweep, self._meter, self._open_store = sweep, meter, open_store
        self._cells = [cell for race in contents.unfinished for cell in race]
        self._to_upload: list[Saved] = []
        self._is_store_down = False

    def measure_here(self) -> None:
        sweep, settings = self._sweep, self._sweep.plan.settings
        with contextlib.closing(measure(self._cells, settings, self, sweep.scratch)) as races:
            for measurements in races:
                self.arrived(sweep.save(measurements, results_of(measurements, settings)))
                self.upload()

    def waiting(self, device: str, lock_file: Path) -> None:
        self._meter.say(f"Waiting for another sweep to finish timing on {device} ({lock_file}).")

    def importing(self) -> None:
        """Our own slow imports, and a new store's creation, while nothing is timed."""
        self._open_store()
        importlib.import_module("duelbench.report.files")

    def starting(self, race: Race, process: int) -> None:
        self._meter.starting(race, process)

    def arrived(self, saved: list[Saved]) -> None:
        self._meter.finished([cell.result for cell in saved])
        self._to_upload += saved
        has_failed = any(cell.result.status not in ANSWERS for cell in saved)
        if has_failed and self._sweep.plan.settings.fail_fast:
            self._meter.say("Stopping at the first failure (fail_fast=true).")
            raise _FirstFailure

    def upload(self) -> None:
        saved, self._to_upload = self._to_upload, []
        try:
            if saved and not self._is_store_down:
                self._open_store().upload(self._sweep, saved)
        except StoreError as error:
            self._is_store_down = True
            kept = f"Measuring goes on, and results are kept in {self._sweep.folder}."
            self._meter.say(f"{error}\n{kept}")


def _conclude(
    sweep: Sweep,
    uploader: "Uploader",
    epilogue: Callable[[list[Result]], None],
    output: TextIO | None,
) -> int:
    from duelbench.report.files import report_files

    contents = sweep.read()
    results = [cell.result for cell in contents.saved]
    console = terminal.console_for(output)
    terminal.print_results(console, results)
    epilogue(results)
    is_good = not contents.unfinished and all(result.status in ANSWERS for result in results)
    console.print(f"\nCells:   {answer.tally(results)}")
    reports = report_files(results, sweep.gaps(contents))
    sweep.save_reports(reports)
    console.print(f"Report:  {_near(sweep.folder / 'report.html')}", soft_wrap=True)
    uploader.forget()
    uploader.upload(sweep, contents.saved)
    uploader.summarise(sweep, " ".join(answer.sentences(results)), reports, is_good)
    is_default = uploader.uri == default_uri()
    store = [] if is_default else [f"mlflow.tracking_uri={without_password(uploader.uri)}"]
    console.print(f"MLflow:  {shlex.join([*program(), 'ui', *store])}", soft_wrap=True)
    for line in (*environment.mixed_hardware(results), *contents.damage):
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

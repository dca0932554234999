"""Take a sweep from whatever its folder holds to the end. Sweeps, resumes and re-runs meet here."""

import contextlib
import functools
import importlib
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from duelbench.config import stored
from duelbench.core.cells import Race
from duelbench.core.equipment import mixed_hardware
from duelbench.core.results import ANSWERS
from duelbench.core.secrecy import without_password
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.measure.activities import Activity
from duelbench.report.content import answer, recommendation
from duelbench.report.render import terminal
from duelbench.store.address import check_writable, default_uri, sqlite_path
from duelbench.store.folder.cellfiles import Saved
from duelbench.store.folder.finding import store_of
from duelbench.store.folder.sweep_folder import Contents, Sweep
from duelbench.sweep.environment_check import SameEquipment, Scope
from duelbench.sweep.launchers.watch import Watch
from duelbench.sweep.progress import Meter
from duelbench.sweep.recording import Recorder

if TYPE_CHECKING:
    from duelbench.store.mlflow.upload import Uploader


class _FirstFailure(Exception):
    pass


def store_opener(
    uri: str, experiment: str | None, follow: Sweep | None = None
) -> Callable[[], "Uploader"]:
    """A server may be down, so it is asked at once. A local file can wait until it is needed."""

    @functools.cache
    def open_store() -> "Uploader":
        from duelbench.store.mlflow.upload import Uploader

        return Uploader(uri, experiment, follow)

    check_writable(uri)
    if not sqlite_path(uri):
        open_store()
    return open_store


def run_sweep(
    sweep: Sweep,
    contents: Contents,
    open_store: Callable[[], "Uploader"],
    must_match: Scope = "heat",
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
        sweep.clear_scratch()
        return _conclude(sweep, open_store(), output)
    except (KeyboardInterrupt, DuelbenchError):
        print(f"\nFinished cells are kept. To go on: {resume_command(sweep)}", file=sys.stderr)
        raise


class _Run(Recorder):
    """Shows progress, and passes finished cells on to the folder and to MLflow."""

    def __init__(
        self,
        sweep: Sweep,
        contents: Contents,
        must_match: Scope,
        meter: Meter,
        open_store: Callable[[], "Uploader"],
    ) -> None:
        super().__init__(sweep, SameEquipment(contents.measured, must_match))
        self._contents, self._meter, self._open_store = contents, meter, open_store
        self._to_upload: list[Saved] = []
        self._is_store_down = False

    def measure_here(self) -> None:
        races = self.record(self._contents.unfinished, self._contents.begun)
        with contextlib.closing(races):
            for saved in races:
                self.arrived(saved)
                self.upload()

    def waiting(self, device: str, lock_file: Path) -> None:
        self._meter.say(f"Waiting for another sweep to finish timing on {device} ({lock_file}).")

    def importing(self) -> None:
        """Our own slow imports, and a new store's creation, while nothing is timed."""
        self._open_store()
        importlib.import_module("duelbench.report.files")

    def starting(self, race: Race, process: int) -> None:
        self._meter.starting(race, process)

    def working(self, activities: Sequence[Activity]) -> None:
        self._meter.working(activities)

    def arrived(self, saved: list[Saved]) -> None:
        self._meter.finished([cell.result for cell in saved])
        self._to_upload += saved
        has_failed = any(cell.result.status not in ANSWERS for cell in saved)
        if has_failed and self.sweep.plan.settings.fail_fast:
            self._meter.say("Stopping at the first failure (fail_fast=true).")
            raise _FirstFailure

    def upload(self) -> None:
        saved, self._to_upload = self._to_upload, []
        try:
            if saved and not self._is_store_down:
                self._open_store().upload(self.sweep, saved)
        except StoreError as error:
            self._is_store_down = True
            kept = f"Measuring goes on, and results are kept in {self.sweep.folder}."
            self._meter.say(f"{error}\n{kept}")


def _conclude(sweep: Sweep, uploader: "Uploader", output: TextIO | None) -> int:
    from duelbench.report.files import report_files

    contents = sweep.read()
    results = [cell.result for cell in contents.saved]
    console = terminal.console_for(output)
    terminal.print_results(console, results)
    reports = report_files(results, sweep.gaps(contents), sweep.decision())
    sweep.save_reports(reports)
    try:
        is_good = publish(sweep, contents, reports, uploader)
    finally:  # a store that is down costs neither the summary nor the runs that it did get
        runs = [replace(one, run_id=uploader.run_ids.get(one.cell_id, "")) for one in results]
        terminal.print_run_ids(console, runs)
        console.print(f"\nSweep:   {sweep.id}\nCells:   {answer.tally(results) or 'none'}")
        console.print(f"Report:  {near(sweep.folder / 'report.html')}", soft_wrap=True)
    console.print(f"MLflow:  {ui_command(sweep, uploader.uri)}", soft_wrap=True)
    for line in (*mixed_hardware(results), *contents.damage):
        console.print(line, soft_wrap=True)
    missing = sum(map(len, contents.unfinished))
    last = [f"{missing} cells are left: {resume_command(sweep)}"] if missing else []
    if not any(result.timing for result in results):
        last.insert(0, f"Nothing was measured: {answer.tally(results) or 'no cell finished'}.")
    if last:
        console.print(" ".join(last), soft_wrap=True)
    return 0 if is_good else 1


def publish(
    sweep: Sweep, contents: Contents, reports: Mapping[str, str], uploader: "Uploader"
) -> bool:
    """Give the store whatever it lacks of the folder. Returns whether each cell has an answer."""
    results = [cell.result for cell in contents.saved]
    is_good = not contents.unfinished and all(result.status in ANSWERS for result in results)
    uploader.forget()
    uploader.upload(sweep, contents.saved)
    decision = sweep.decision()
    said = recommendation.sentences(decision) if decision else answer.sentences(results)
    summary = uploader.summarise(sweep, " ".join(said), reports, is_good)
    uploader.add_links(results, summary)
    return is_good


def ui_command(sweep: Sweep, uri: str) -> str:
    """The sweep knows the store that it began with."""
    is_known = without_password(uri) == (store_of(sweep) or default_uri())
    store = [] if is_known else [f"mlflow.tracking_uri={without_password(uri)}"]
    return shlex.join([*program(), "ui", near(sweep.folder), *store])


def program() -> list[str]:
    """How the user can start this program again, also where its environment is not activated."""
    script = Path(sys.executable).with_name("duelbench")
    if shutil.which("duelbench") == str(script):
        return ["duelbench"]
    if Path(sys.argv[0]).name == "run.py":
        return [near(Path(sys.executable)), sys.argv[0]]
    return [near(script)] if script.exists() else [near(Path(sys.executable)), "-m", "duelbench"]


def near(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def resume_command(sweep: Sweep) -> str:
    command = [*program(), "resume", near(sweep.folder)]
    try:
        stored.require_consent(sweep.plan.cells, also=sweep.launcher().choices_of_code())
    except BadInput:
        command.append("--trust")
    return shlex.join(command)

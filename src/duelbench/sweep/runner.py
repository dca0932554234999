"""The one runner, which creates a sweep's folder, records its races, uploads and concludes.

A new sweep, ``resume``, ``rerun``, ``gate`` and each stage of ``tune`` all go through it. What
differs between them is a named argument.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from duelbench.config import showing
from duelbench.config.planning import Planned
from duelbench.core.cells import Race
from duelbench.core.decision import Decision
from duelbench.core.keys import Tracking
from duelbench.core.results import ANSWERS, Result
from duelbench.errors import StoreError
from duelbench.measure.activities import Activity
from duelbench.measure.workers.pool import Pool
from duelbench.report.content import answer
from duelbench.report.content.decision import recommendation
from duelbench.store.address import check_writable, sqlite_path
from duelbench.store.folder.cellfiles import Saved
from duelbench.store.folder.creating import create_sweep
from duelbench.store.folder.finding import remember
from duelbench.store.folder.sweep_folder import Contents, Origin, Sweep
from duelbench.sweep.environment_check import SameEquipment, Scope
from duelbench.sweep.launchers.watch import Watch
from duelbench.sweep.progress import Display
from duelbench.sweep.recording import Recorder

if TYPE_CHECKING:
    from duelbench.store.mlflow.upload import Uploader

#: Opens the MLflow store at its first call, and returns the same uploader from then on.
StoreOpener = Callable[[], "Uploader"]


@dataclass(frozen=True)
class Destination:
    """The store that a command's sweeps go to, and what they record of their origin."""

    uri: str  # with its password, if it has one
    tracking: Tracking  # as a sweep's folder keeps it, without the password
    origin: Origin
    open_store: StoreOpener


@dataclass(frozen=True)
class Runner:
    """Takes one sweep from whatever its folder holds to its runs and its report."""

    sweep: Sweep
    open_store: StoreOpener

    @classmethod
    def create(
        cls,
        planned: Planned,
        destination: Destination,
        *,
        folder: Path | None = None,
        originals: Mapping[str, Result] | None = None,
    ) -> "Runner":
        """Create the folder of a planned sweep, and return its runner.

        ``folder`` takes the place of ``hydra.sweep.dir``. ``originals`` has, by their ids, the
        runs that the sweep repeats.
        """
        sweep = create_sweep(
            str(folder) if folder else planned.hydra.sweep_dir,
            replace(planned.plan, tracking=destination.tracking),
            destination.origin,
            planned.launcher,
            is_fixed=folder is not None or planned.hydra.is_fixed_dir,
            extras=showing.hydra_files(planned),
            originals=originals,
        )
        if not remember(sweep):
            advice = "Cannot write .duelbench here, so name the sweep in later commands."
            print(advice, file=sys.stderr)
        return cls(sweep, destination.open_store)

    def record(
        self,
        contents: Contents,
        *,
        display: Display,
        must_match: Scope = "heat",
        borrowed_pool: Pool | None = None,
    ) -> list[Saved]:
        """Measure the races that ``contents`` lacks, save and upload each, and return their cells.

        A cell's result has its run's id once it is uploaded. If the store fails, measuring goes
        on without it. The caller holds the sweep's claim, and with a borrowed pool also the
        devices' locks.
        """
        equipment = SameEquipment(contents.measured, must_match)
        recorder = _UploadingRecorder(self, equipment, display, borrowed_pool)
        with contextlib.suppress(_FirstFailure):
            if self.sweep.launcher().name == "basic":
                recorder.measure_here(contents)
            elif contents.unfinished:
                recorder.measure_in_jobs(contents, must_match)
        self.sweep.clear_scratch()
        return [*recorder.uploaded, *recorder.not_uploaded]

    def conclude(
        self,
        contents: Contents,
        *,
        while_publishing: AbstractContextManager[None],
        decision: Decision | None = None,
    ) -> None:
        """Write the sweep's reports into its folder, and give the store whatever it lacks.

        The store is used only inside ``while_publishing``, which decides what its failure means.
        A tune's ``decision`` comes after its races, so it concludes each of them again with that.
        """
        from duelbench.report.files import report_files

        sweep = self.sweep
        results = [cell.result for cell in contents.saved]
        reports = report_files(results, sweep.gaps(contents), decision or sweep.decision())
        sweep.save_reports(reports)
        with while_publishing:
            uploader = self.open_store()
            publish(sweep, contents, reports, uploader)
            if decision:
                from duelbench.store.mlflow.outcomes import tag_outcomes

                tag_outcomes(uploader.client, uploader.uri, uploader.run_ids, results, decision)


class _FirstFailure(Exception):
    """Stops measuring under ``fail_fast=true``."""


class _UploadingRecorder(Recorder):
    """Shows progress, and passes each race on to MLflow once it is in the folder."""

    def __init__(
        self, runner: Runner, equipment: SameEquipment, display: Display, pool: Pool | None
    ) -> None:
        super().__init__(runner.sweep, equipment)
        self._open_store = runner.open_store
        self._display = display
        self._borrowed_pool = pool
        self._is_store_down = False
        self.uploaded: list[Saved] = []
        self.not_uploaded: list[Saved] = []

    def measure_here(self, contents: Contents) -> None:
        races = self.record(contents.unfinished, contents.begun, self._borrowed_pool)
        with contextlib.closing(races):
            for cells in races:
                self._race_finished(cells)
                self._upload()

    def measure_in_jobs(self, contents: Contents, must_match: Scope) -> None:
        self._do_slow_imports()
        watch = Watch(
            self.sweep, say=self._display.say, on_race=self._race_finished, on_idle=self._upload
        )
        watch.run(contents.unfinished, must_match)

    def waiting(self, device: str, lock_file: Path) -> None:
        self._display.say(f"Waiting for another sweep to finish timing on {device} ({lock_file}).")

    def importing(self) -> None:
        # The workers of a borrowed pool have done their imports, so there is no wait to fill.
        if self._borrowed_pool is None:
            self._do_slow_imports()

    def starting(self, race: Race, process: int) -> None:
        self._display.starting(race, process)

    def working(self, activities: Sequence[Activity]) -> None:
        self._display.working(activities)

    def _do_slow_imports(self) -> None:
        """Import MLflow and the charts' library, and create a new store, while nothing is timed."""
        self._open_store()
        importlib.import_module("duelbench.report.files")

    def _race_finished(self, cells: list[Saved]) -> None:
        self._display.finished([cell.result for cell in cells])
        self.not_uploaded += cells
        has_failed = any(cell.result.status not in ANSWERS for cell in cells)
        if has_failed and self.sweep.plan.settings.fail_fast:
            self._display.say("Stopping at the first failure (fail_fast=true).")
            raise _FirstFailure

    def _upload(self) -> None:
        """Upload the finished cells. After one failure, leave the store to the conclusion."""
        if self._is_store_down or not self.not_uploaded:
            return
        try:
            uploader = self._open_store()
            if not self.uploaded:
                uploader.forget()  # what it knows is about the command's previous sweep, if any
            uploader.upload(self.sweep, self.not_uploaded)
        except StoreError as error:
            self._is_store_down = True
            self._display.upload_failed(self.sweep.folder, error)
            return
        for cell in self.not_uploaded:
            result = replace(cell.result, run_id=uploader.run_ids[cell.result.cell_id])
            self.uploaded.append(replace(cell, result=result))
        self.not_uploaded = []


def store_opener(uri: str, experiment: str | None, follow: Sweep | None = None) -> StoreOpener:
    """Check that the store can be used, and return a function that opens it.

    A server may be down, so it is asked at once. A local file can wait until it is needed.
    The experiment that holds runs of the sweep ``follow`` wins over ``experiment``.
    """

    @functools.cache
    def open_store() -> "Uploader":
        from duelbench.store.mlflow.upload import Uploader

        return Uploader(uri, experiment, follow)

    check_writable(uri)
    if not sqlite_path(uri):
        open_store()
    return open_store


def publish(
    sweep: Sweep, contents: Contents, reports: Mapping[str, str], uploader: "Uploader"
) -> None:
    """Give the store the runs that it lacks, and the sweep's summary with its reports and links."""
    results = [cell.result for cell in contents.saved]
    uploader.forget()
    uploader.upload(sweep, contents.saved)
    decision = sweep.decision()
    sentences = recommendation.sentences(decision) if decision else answer.sentences(results)
    summary_run_id = uploader.summarise(
        sweep, " ".join(sentences), reports, has_all_answers(contents)
    )
    uploader.add_links(results, summary_run_id)


def has_all_answers(contents: Contents) -> bool:
    """Return whether every cell is finished, with a status that is an answer and no failure."""
    if contents.unfinished:
        return False
    return all(cell.result.status in ANSWERS for cell in contents.saved)


def near(path: Path) -> str:
    """Return the path as a user would type it: relative, if it lies below the current folder."""
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)

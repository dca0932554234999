"""Each race of ``tune`` is an ordinary sweep, with a folder and runs of its own."""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from duelbench.config import baseline, showing
from duelbench.config.planning import Planned
from duelbench.core.cells import Cell, Plan
from duelbench.core.decision import ID_TAG, STAGE_TAG, Decision, StoredRace
from duelbench.core.keys import Measure
from duelbench.core.results import Measurement, Progress
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.report.content import digits
from duelbench.report.render import terminal
from duelbench.store.folder.cellfiles import SAMPLES, samples_in
from duelbench.store.folder.finding import remember
from duelbench.store.folder.sweep_folder import Sweep, create_sweep
from duelbench.sweep.environment_check import SameEquipment
from duelbench.sweep.recording import Recorder
from duelbench.sweep.runner import near, publish, resume_command
from duelbench.sweep.starting import Opening
from duelbench.tuning.figures import Stage

_DOING = {
    "search": "Searching among {}",
    "variants": "Varying the leaders' threads, batch and padding: {}",
    "confirm": "Confirming {} in fresh processes",
}


@contextlib.contextmanager
def new_home(planned: Planned) -> Iterator[Path]:
    """The folder of the stages' folders. A dated one that is taken gets a number."""
    wished = Path(os.path.abspath(os.path.expanduser(planned.hydra.sweep_dir)))
    for number in itertools.count(1):
        home = wished if number == 1 else wished.with_name(f"{wished.name}-{number}")
        try:
            home.mkdir(parents=True, exist_ok=planned.hydra.is_fixed_dir)
            break
        except OSError as error:
            if planned.hydra.is_fixed_dir or not isinstance(error, FileExistsError):
                raise StoreError.of("create", home, error) from None
    for taken in home.glob("[1-9]-*/sweep.json"):
        raise BadInput(f"hydra.sweep.dir={home} holds the sweep {taken.parent.name}. Name another.")
    try:
        yield home
    finally:
        with contextlib.suppress(OSError):
            if not planned.hydra.is_fixed_dir:
                home.rmdir()  # if nothing was measured


class Stages:
    def __init__(
        self, planned: Planned, opening: Opening, home: Path, pool: Pool, started: float
    ) -> None:
        self._planned, self._opening, self._home, self._pool = planned, opening, home, pool
        self._started, self._console = started, terminal.console_for(stderr=True)
        self.sweeps: list[Sweep] = []

    @property
    def races(self) -> tuple[StoredRace, ...]:
        return tuple(
            StoredRace(sweep.plan.settings.tags[STAGE_TAG], sweep.id, near(sweep.folder))
            for sweep in self.sweeps
        )

    def say(self, line: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        self._console.print(terminal.printable(f"[{minutes}:{seconds:02}] {line}"), soft_wrap=True)

    def race(
        self, name: str, cells: Sequence[Cell], measure: Measure, failed: Mapping[str, Failure]
    ) -> Stage:
        self.say(_DOING[name].format(digits.count(len(cells) - len(failed), "setup")))
        if self.sweeps:
            self._report_on(self.sweeps[-1], None)
        sweep = self._created(name, cells, measure)
        race = sweep.plan.cells
        known = tuple(
            Measurement(cell=cell, status=one.status, reason=one.reason[:2000], log=one.log)
            for cell in race
            if (one := failed.get(cell.id))
        )
        self._pool.end_workers(
            but=[*race, Cell(race[0].workload, self.sweeps[0].plan.cells[0].setup)]
        )
        recorder = Recorder(sweep, SameEquipment([], "nothing"))
        try:
            with sweep.claimed():
                (saved,) = recorder.record(
                    [race], {race[0].race_id: Progress(0, known)}, self._pool
                )
        except KeyboardInterrupt:
            print(f"\nTo finish this race alone: {resume_command(sweep)}", file=sys.stderr)
            raise
        run_ids: Mapping[str, str] = {}
        with self._unless_down(sweep):
            (uploader := self._opening.open_store()).forget()
            uploader.upload(sweep, saved)
            run_ids = uploader.run_ids
        results = (replace(s.result, run_id=run_ids.get(s.result.cell_id, "")) for s in saved)
        return Stage(
            {cell.id: cell for cell in race},
            {result.cell_id: result for result in results},
            {s.result.cell_id: samples_in((s.folder / SAMPLES).read_bytes()) for s in saved},
        )

    def _created(self, name: str, cells: Sequence[Cell], measure: Measure) -> Sweep:
        settings, folder = self._planned.plan.settings, f"{len(self.sweeps) + 1}-{name}"
        differing = (
            k for k in ("batch", "padding") if len({vars(c.workload)[k] for c in cells}) > 1
        )
        across, own = tuple(differing), "/".join(self._home.parts[-2:])
        tags = settings.tags | {ID_TAG: own, STAGE_TAG: name}
        plan = Plan(
            baseline.ordered([replace(cell, across=across) for cell in cells], None),
            replace(settings, measure=measure, across=across, tags=tags),
            self._opening.tracking,
        )
        extras = showing.hydra_files(replace(self._planned, plan=plan))
        origin = self._opening.origin
        self.sweeps.append(create_sweep(str(self._home / folder), plan, origin, extras=extras))
        remember(self.sweeps[-1])
        return self.sweeps[-1]

    def conclude(self, decision: Decision) -> None:
        """Give every race's folder and report the decision, beginning with the one that made it."""
        *earlier, last = self.sweeps
        self._report_on(last, decision)
        for sweep in earlier:
            try:
                self._report_on(sweep, decision)
            except DuelbenchError as error:  # such as a report that the user has edited meanwhile
                self.say(f"The report in {near(sweep.folder)} lacks the decision: {error}")

    def _report_on(self, sweep: Sweep, decision: Decision | None) -> None:
        """Write a race's report, and give it to the store."""
        from duelbench.report.files import report_files
        from duelbench.store.mlflow.outcomes import tag_outcomes

        contents = sweep.read()
        reports = report_files(contents.measured, sweep.gaps(contents), decision)
        sweep.save_reports(reports)
        with self._unless_down(sweep):
            publish(sweep, contents, reports, uploader := self._opening.open_store())
            if decision:
                run_ids, results = uploader.run_ids, contents.measured
                tag_outcomes(uploader.client, uploader.uri, run_ids, results, decision)

    @contextlib.contextmanager
    def _unless_down(self, sweep: Sweep) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self.say(f"{error} `duelbench resume {sweep.folder}` uploads this stage.")

"""Each race of ``tune`` is an ordinary sweep, with a folder and runs of its own."""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from duelbench.cells import Cell, Plan
from duelbench.commands.run_sweep import publish, resume_command
from duelbench.commands.sweep import Opening
from duelbench.config import baseline, showing
from duelbench.config.planning import Planned
from duelbench.decision import ID_TAG, STAGE_TAG, Decision
from duelbench.errors import BadInput, StoreError
from duelbench.keys import Measure
from duelbench.launch.recording import Recorder
from duelbench.launch.sameness import SameEquipment
from duelbench.measure.pool import Pool
from duelbench.measure.process import Failure
from duelbench.report import digits, terminal
from duelbench.results import Measurement, Progress
from duelbench.store.cellfiles import SAMPLES, samples_in
from duelbench.store.finding import remember
from duelbench.store.folder import Sweep, create_sweep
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

    def say(self, line: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        self._console.print(terminal.printable(f"[{minutes}:{seconds:02}] {line}"), soft_wrap=True)

    def race(
        self, name: str, cells: Sequence[Cell], measure: Measure, failed: Mapping[str, Failure]
    ) -> Stage:
        self.say(_DOING[name].format(digits.count(len(cells) - len(failed), "setup")))
        if self.sweeps:
            self.conclude(None)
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
        with self._unless_down():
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

    def conclude(self, decision: Decision | None) -> None:
        """Write the latest stage's report, and give it to the store."""
        from duelbench.report.files import report_files

        contents = (sweep := self.sweeps[-1]).read()
        reports = report_files(contents.measured, sweep.gaps(contents), decision)
        sweep.save_reports(reports)
        with self._unless_down():
            publish(sweep, contents, reports, self._opening.open_store())

    @contextlib.contextmanager
    def _unless_down(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self.say(f"{error} `duelbench resume {self.sweeps[-1].folder}` uploads this stage.")

"""The races of a ``tune``. Each is an ordinary sweep, with a numbered folder and runs."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from duelbench.config import baseline
from duelbench.core.cells import Cell, Plan, Race
from duelbench.core.decision import CONFIRMED, ID_TAG, STAGE_TAG, Decision, StoredRace
from duelbench.core.results import Progress
from duelbench.errors import DuelbenchError, StoreError
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.store.folder.cellfiles import SAMPLES, Saved, samples_in
from duelbench.store.folder.sweep_folder import Sweep, open_sweep
from duelbench.sweep.progress import Display
from duelbench.sweep.runner import Destination, Runner, near
from duelbench.tuning.figures import Stage
from duelbench.tuning.home import TuneFile
from duelbench.tuning.job import Job
from duelbench.tuning.space import Space

#: The keys of a workload in which the cells of one race may differ.
_SEARCHED_KEYS = ("batch", "padding")


class _StageDisplay(Display):
    """Shows nothing of a race's progress, since the borrowed pool has a narrator of its own."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say

    def say(self, line: str) -> None:
        self._say(line)

    def upload_failed(self, folder: Path, error: StoreError) -> None:
        self.say(f"{error} `duelbench resume {folder}` uploads this stage.")


class Stages:
    """Gives each race of a ``tune`` to the runner, and notes it in the tune's file."""

    def __init__(
        self,
        space: Space,
        destination: Destination,
        file: TuneFile,
        pool: Pool,
        say: Callable[[str], None],
    ) -> None:
        """Lend ``pool`` to every race. ``say`` prints a line of progress."""
        self._space = space
        self._destination = destination
        self._file = file
        self._pool = pool
        self.say = say
        self._display = _StageDisplay(say)
        #: The finished races, by the names of their folders.
        self._sweeps = {name: open_sweep(file.home / name) for name in file.state.races}

    @property
    def deciding_sweep(self) -> Sweep:
        """The latest confirming race."""
        assert self._file.state.confirming_race
        return self._sweeps[self._file.state.confirming_race]

    @property
    def _deciding_last(self) -> list[Sweep]:
        return sorted(self._sweeps.values(), key=lambda sweep: sweep is self.deciding_sweep)

    @property
    def races(self) -> tuple[StoredRace, ...]:
        """Where each race is kept. The deciding one comes last."""
        return tuple(
            StoredRace(sweep.plan.settings.tags[STAGE_TAG], sweep.id, near(sweep.folder))
            for sweep in self._deciding_last
        )

    def earlier_decision(self) -> Decision | None:
        """Return the decision that a resumed tune had come to, if any."""
        return self.deciding_sweep.decision() if self._file.state.confirming_race else None

    def earlier_confirmation(self, job: Job) -> Stage | None:
        """Return a resumed tune's latest confirming race, if it is still whole."""
        if not self._file.state.confirming_race:
            return None
        sweep = self.deciding_sweep
        contents = sweep.read(verify=True)
        if contents.unfinished:
            return None
        saved = sweep.saved(sweep.plan.cells)
        stage = _stage_of(sweep.plan.cells, saved).of(job.every_cell)
        findings = self._file.state.findings
        results = {
            key: replace(stage.results[key], run_id=findings[cell].run_id)
            for key, cell in stage.cells.items()
        }
        return replace(stage, results=results) if len(results) == len(saved) else None

    def race(
        self,
        name: str,
        cells: Sequence[Cell],
        timing: Mapping[str, Any],
        failed: Mapping[str, Failure],
    ) -> Stage:
        """Race the cells as the stage ``name``, with these fields of ``Measure``.

        ``failed`` has, by their ids, the cells that are known to fail. They are stored with that
        failure, and not tried again.
        """
        home = self._file.home
        number = next(number for number in itertools.count(1) if not any(home.glob(f"{number}-*")))
        planned = replace(self._space.planned, plan=self._plan_for(name, cells, timing))
        runner = Runner.create(planned, self._destination, folder=home / f"{number}-{name}")
        sweep = runner.sweep
        race = sweep.plan.cells
        self._pool.end_workers(but=[*race, Cell(race[0].workload, self._space.baseline)])
        contents = replace(sweep.read(), begun={race[0].race_id: _known_failures(race, failed)})
        with sweep.claimed():
            saved = runner.record(contents, display=self._display, borrowed_pool=self._pool)

        self._sweeps[sweep.folder.name] = sweep
        # The caller saves the file, together with what it makes of the race.
        self._file.state = replace(self._file.state, races=tuple(self._sweeps))
        if name == CONFIRMED:
            self._file.state = replace(self._file.state, confirming_race=sweep.folder.name)
        return _stage_of(race, saved)

    def conclude(self, decision: Decision) -> None:
        """Give every race's folder and report the decision, beginning with the one that made it."""
        *others, deciding = self._deciding_last
        self._conclude_stage(deciding, decision)
        for sweep in others:
            try:
                self._conclude_stage(sweep, decision)
            except DuelbenchError as error:  # such as a report that the user has edited meanwhile
                self.say(f"The report in {near(sweep.folder)} lacks the decision: {error}")

    def _plan_for(self, name: str, cells: Sequence[Cell], timing: Mapping[str, Any]) -> Plan:
        """Return the plan of a sweep in which all these cells are one race."""
        across = tuple(
            key
            for key in _SEARCHED_KEYS
            if len({getattr(cell.workload, key) for cell in cells}) > 1
        )
        tune_id = "/".join(self._file.home.parts[-2:])
        settings = self._space.planned.plan.settings
        tags = settings.tags | {ID_TAG: tune_id, STAGE_TAG: name}
        measure = replace(settings.measure, **timing)
        # The race that decides is profiled, so that the decision can say why its pick is faster.
        wants_profiles = settings.profile or "profile" not in self._space.typed
        settings = replace(settings, profile=name == CONFIRMED and bool(wants_profiles))
        return Plan(
            baseline.ordered([replace(cell, across=across) for cell in cells], None),
            replace(settings, measure=measure, across=across, tags=tags, fail_fast=False),
            self._destination.tracking,
        )

    def _conclude_stage(self, sweep: Sweep, decision: Decision) -> None:
        runner = Runner(sweep, self._destination.open_store)
        runner.conclude(
            sweep.read(), decision=decision, while_publishing=self._outliving_the_store(sweep)
        )

    @contextlib.contextmanager
    def _outliving_the_store(self, sweep: Sweep) -> Iterator[None]:
        """Let the tune go on if the store fails in the block, and say how to upload later."""
        try:
            yield
        except StoreError as error:
            self._display.upload_failed(sweep.folder, error)


def _known_failures(race: Race, failed: Mapping[str, Failure]) -> Progress:
    """Return the progress of a race that has not begun, but in which these cells have failed."""
    measurements = tuple(failed[cell.id].measurement_of(cell) for cell in race if cell.id in failed)
    return Progress(0, measurements)


def _stage_of(race: Race, saved: Sequence[Saved]) -> Stage:
    return Stage(
        cells={cell.id: cell for cell in race},
        results={cell.result.cell_id: cell.result for cell in saved},
        samples={
            cell.result.cell_id: samples_in((cell.folder / SAMPLES).read_bytes()) for cell in saved
        },
    )

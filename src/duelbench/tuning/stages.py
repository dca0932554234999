"""The stages of a ``tune``. Each is an ordinary sweep of one race, with a folder and runs."""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from duelbench.config import baseline
from duelbench.config.planning import Planned
from duelbench.core.cells import Cell, Plan, Race
from duelbench.core.decision import ID_TAG, STAGE_TAG, Decision, StoredRace
from duelbench.core.keys import Measure
from duelbench.core.results import Progress
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.report.content import digits
from duelbench.report.render import terminal
from duelbench.report.render.printable import printable
from duelbench.store.folder.cellfiles import SAMPLES, Saved, samples_in
from duelbench.store.folder.sweep_folder import PLAN, Sweep
from duelbench.sweep.hints import resume_command
from duelbench.sweep.progress import Display
from duelbench.sweep.runner import Destination, Runner, near
from duelbench.tuning.figures import Stage

#: The line that announces each stage, by its name. It is filled with the number of setups.
_ANNOUNCEMENTS = {
    "search": "Searching among {}",
    "variants": "Varying the leaders' threads, batch and padding: {}",
    "confirm": "Confirming {} in fresh processes",
}
#: The keys of a workload in which the cells of one stage may differ.
_SEARCHED_KEYS = ("batch", "padding")


@contextlib.contextmanager
def new_home(planned: Planned) -> Iterator[Path]:
    """Create the folder that holds the stages' folders. A dated one that stays empty is removed."""
    is_fixed = planned.hydra.is_fixed_dir
    home = _create_home(
        Path(os.path.abspath(os.path.expanduser(planned.hydra.sweep_dir))), is_fixed
    )
    earlier_plan = next(home.glob(f"[1-9]-*/{PLAN}"), None)
    if earlier_plan:
        name = earlier_plan.parent.name
        raise BadInput(f"hydra.sweep.dir={home} holds the sweep {name}. Name another.")
    try:
        yield home
    finally:
        if not is_fixed:
            with contextlib.suppress(OSError):
                home.rmdir()


def _create_home(wished: Path, is_fixed: bool) -> Path:
    """Create the folder, and return it. A dated name that is taken gets a number."""
    for number in itertools.count(1):
        home = wished if number == 1 else wished.with_name(f"{wished.name}-{number}")
        try:
            home.mkdir(parents=True, exist_ok=is_fixed)
            break
        except OSError as error:
            if is_fixed or not isinstance(error, FileExistsError):
                raise StoreError.of("create", home, error) from None
    return home


class _StageDisplay(Display):
    """Shows nothing of a stage's progress, since the borrowed pool has a narrator of its own."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say

    def say(self, line: str) -> None:
        self._say(line)

    def upload_failed(self, folder: Path, error: StoreError) -> None:
        self.say(f"{error} `duelbench resume {folder}` uploads this stage.")


class Stages:
    """Gives each race of a ``tune`` to the runner, as a sweep in a numbered folder of ``home``."""

    def __init__(
        self, planned: Planned, destination: Destination, home: Path, pool: Pool, started: float
    ) -> None:
        """Lend ``pool`` to every race. ``started`` is the tune's start, by ``time.monotonic``."""
        self._planned = planned
        self._destination = destination
        self._home = home
        self._pool = pool
        self._started = started
        self._console = terminal.console_for(stderr=True)
        self._display = _StageDisplay(self.say)
        self.sweeps: list[Sweep] = []

    @property
    def races(self) -> tuple[StoredRace, ...]:
        """Where each race so far is kept."""
        return tuple(
            StoredRace(sweep.plan.settings.tags[STAGE_TAG], sweep.id, near(sweep.folder))
            for sweep in self.sweeps
        )

    def say(self, line: str) -> None:
        """Print a line of progress, after the time since the tune began."""
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        self._console.print(printable(f"[{minutes}:{seconds:02}] {line}"), soft_wrap=True)

    def race(
        self, name: str, cells: Sequence[Cell], measure: Measure, failed: Mapping[str, Failure]
    ) -> Stage:
        """Race the cells as the stage ``name``, and return what was measured.

        ``failed`` has, by their ids, the cells that are known to fail. They are stored with that
        failure, and not tried again.
        """
        self.say(_ANNOUNCEMENTS[name].format(digits.count(len(cells) - len(failed), "setup")))
        if self.sweeps:
            self._conclude_stage(self.sweeps[-1], decision=None)
        runner = Runner.create(
            replace(self._planned, plan=self._plan_for(name, cells, measure)),
            self._destination,
            folder=self._home / f"{len(self.sweeps) + 1}-{name}",
        )
        sweep = runner.sweep
        self.sweeps.append(sweep)

        race = sweep.plan.cells
        self._end_unneeded_workers(race)
        contents = replace(sweep.read(), begun={race[0].race_id: _known_failures(race, failed)})
        try:
            with sweep.claimed():
                saved = runner.record(contents, display=self._display, borrowed_pool=self._pool)
        except KeyboardInterrupt:
            print(f"\nTo finish this race alone: {resume_command(sweep)}", file=sys.stderr)
            raise
        return _stage_of(race, saved)

    def conclude(self, decision: Decision) -> None:
        """Give every race's folder and report the decision, beginning with the one that made it."""
        *earlier, last = self.sweeps
        self._conclude_stage(last, decision)
        for sweep in earlier:
            try:
                self._conclude_stage(sweep, decision)
            except DuelbenchError as error:  # such as a report that the user has edited meanwhile
                self.say(f"The report in {near(sweep.folder)} lacks the decision: {error}")

    def _plan_for(self, name: str, cells: Sequence[Cell], measure: Measure) -> Plan:
        """Return the plan of a sweep in which all these cells are one race."""
        across = tuple(
            key
            for key in _SEARCHED_KEYS
            if len({getattr(cell.workload, key) for cell in cells}) > 1
        )
        tune_id = "/".join(self._home.parts[-2:])
        settings = self._planned.plan.settings
        tags = settings.tags | {ID_TAG: tune_id, STAGE_TAG: name}
        return Plan(
            baseline.ordered([replace(cell, across=across) for cell in cells], None),
            replace(settings, measure=measure, across=across, tags=tags, fail_fast=False),
            self._destination.tracking,
        )

    def _end_unneeded_workers(self, race: Race) -> None:
        """End the workers of all setups but the race's and plain PyTorch, the reference."""
        plain_pytorch = self.sweeps[0].plan.cells[0].setup
        self._pool.end_workers(but=[*race, Cell(race[0].workload, plain_pytorch)])

    def _conclude_stage(self, sweep: Sweep, decision: Decision | None) -> None:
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

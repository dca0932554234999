"""What is shown while measuring: a bar with the time left on a terminal, and else plain lines."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from rich.console import RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column
from rich.text import Text

from duelbench.catalog.tasks import TASKS
from duelbench.core.cells import Race
from duelbench.core.keys import Measure
from duelbench.core.names import shape_name
from duelbench.core.results import Result
from duelbench.errors import StoreError
from duelbench.measure.activities import Activity, Narration
from duelbench.measure.measuring import Observer
from duelbench.report.content import digits, quality
from duelbench.report.render.printable import printable
from duelbench.report.render.terminal import console_for
from duelbench.sweep.forecast import Forecast

#: The shortest time between two redraws for the workers' activities.
_REDRAW_S = 1
_BAR_WIDTH = 20


class Display(Observer, ABC):
    """What the runner prints to while it records a sweep."""

    @abstractmethod
    def say(self, line: str) -> None:
        """Print a line that stays."""

    @abstractmethod
    def upload_failed(self, folder: Path, error: StoreError) -> None:
        """Say that the store has failed, and that the results are in the sweep's ``folder``."""

    def finished(self, results: Sequence[Result]) -> None:
        """Show that the race with these results is over."""


class Narrator(Observer):
    """Says now and then what the workers are doing, for a command that has no bar."""

    def __init__(self) -> None:
        self._console = console_for(stderr=True)
        self._narration = Narration(self._say)

    def working(self, activities: Sequence[Activity]) -> None:
        self._narration.working(activities)

    def _say(self, line: str) -> None:
        self._console.print(printable(f"  {line}"), soft_wrap=True)


class _BarWithActivities(Progress):
    """A progress bar with a line for each of ``activities`` below it."""

    activities: Sequence[Activity] = ()

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from super().get_renderables()
        for activity in self.activities:
            yield Text(printable(f"  {activity}"), "dim", no_wrap=True, overflow="ellipsis")


class Meter(Display):
    """A sweep's progress and its time left, on standard error.

    It is drawn when the driver wakes anyway: a thread that animates would take the workers' CPU.
    """

    def __init__(self, races: Sequence[Race], measure: Measure) -> None:
        self._cells = sum(len(race) for race in races)
        self._cells_done = 0
        self._processes = measure.processes
        self._forecast = Forecast(races, measure)
        self._current_race: Race | None = None
        self._race_name = "starting"
        self._started_at = time.monotonic()
        self._drawn_at = self._started_at

        self._console = console_for(stderr=True)
        self._narration = Narration(lambda line: self.say(f"  {self._race_name}, {line}"))
        # A notebook claims to be a terminal, but cannot redraw a bar.
        self._has_bar = self._console.is_terminal and sys.stderr.isatty()
        self._bar = _BarWithActivities(
            BarColumn(_BAR_WIDTH),
            MofNCompleteColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._has_bar,
        )
        self._bar_id = self._bar.add_task("starting", total=self._cells)

    def __enter__(self) -> "Meter":
        if self._has_bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_bar:
            self._bar.stop()

    def say(self, line: str) -> None:
        self._console.print(printable(line), soft_wrap=True)
        self._narration.heard_a_line()

    def upload_failed(self, folder: Path, error: StoreError) -> None:
        self.say(f"{error}\nMeasuring goes on, and results are kept in {folder}.")

    def working(self, activities: Sequence[Activity]) -> None:
        if not self._has_bar:
            self._narration.working(activities)
        elif time.monotonic() - self._drawn_at >= _REDRAW_S:
            self._drawn_at = time.monotonic()
            self._bar.activities = activities
            self._bar.refresh()

    def starting(self, race: Race, process: int) -> None:
        if self._current_race:
            self._forecast.passed(self._current_race)
        self._current_race = race
        if not self._forecast.has_begun:
            self._started_at = time.monotonic()  # waiting for the lock was not work

        workloads = dict.fromkeys(f"{cell.workload.model} {cell.workload.shape}" for cell in race)
        self._race_name = ", ".join(workloads)
        description = self._race_name
        if self._processes > 1:
            description += f", process {process + 1} of {self._processes}"

        if self._has_bar:
            text = printable(f"{self._time_left()}  {description}")
            self._bar.update(self._bar_id, description=text, refresh=True)
        elif process < self._processes - 1:  # the last set gets a line for each result instead
            self.say(f"Measuring {description}")

    def finished(self, results: Sequence[Result]) -> None:
        # A job's race is heard of only at its end, with all its sets of processes.
        self._forecast.finished(results, 1 if self._current_race else self._processes)
        self._current_race = None
        time_left = self._time_left()
        if self._has_bar:
            self._cells_done += len(results)
            self._bar.activities = ()
            self._bar.update(
                self._bar_id, completed=self._cells_done, description=time_left, refresh=True
            )
            return
        for result in results:
            self._cells_done += 1
            line = f"[{self._cells_done}/{self._cells}] {_in_one_line(result)}"
            if result is results[-1] and self._cells_done < self._cells:
                line += f" ({time_left})"
            self.say(line)

    def _time_left(self) -> str:
        left_s = self._forecast.left_s(time.monotonic() - self._started_at)
        if left_s is None:
            return "-:--:-- left"
        return f"{timedelta(seconds=round(left_s))} left"


def _in_one_line(result: Result) -> str:
    """Return a finished cell's name, its status and its main figures."""
    line = result.model
    if not TASKS[result.task].is_default:
        line += f" {result.task}"
    line += f" {shape_name(result.batch, result.seq_len)} {result.setup}: {result.status}"
    if result.timing:
        line += f", mean {digits.mean_and_std(result.timing)} ms"
    if mark := quality.mark_of(result):
        line += f", {mark}"
    return line

"""A bar with the time left on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta

from rich.console import RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column
from rich.text import Text

from duelbench.core.cells import Race
from duelbench.core.keys import Measure
from duelbench.core.names import shape_name
from duelbench.core.results import Result
from duelbench.measure.activities import Activity, Narration
from duelbench.measure.measuring import Observer
from duelbench.report.content import digits, quality
from duelbench.report.render.terminal import console_for, printable
from duelbench.sweep.forecast import Forecast

_REDRAW_S = 1


class _BarWithActivities(Progress):
    """Has a line for each of ``activities`` below its bar."""

    activities: Sequence[Activity] = ()

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from super().get_renderables()
        for activity in self.activities:
            yield Text(printable(f"  {activity}"), "dim", no_wrap=True, overflow="ellipsis")


class Narrator(Observer):
    """Says now and then what the workers are doing, for a command that has no bar."""

    def __init__(self) -> None:
        console = console_for(stderr=True)
        self._narration = Narration(
            lambda line: console.print(printable(f"  {line}"), soft_wrap=True)
        )

    def working(self, activities: Sequence[Activity]) -> None:
        self._narration.working(activities)


class Meter:
    """Drawn when the driver wakes anyway: a thread that animates would take the workers' CPU."""

    def __init__(self, races: Sequence[Race], measure: Measure) -> None:
        self._console = console_for(stderr=True)
        self._cells, self._done = sum(map(len, races)), 0
        self._forecast, self._processes = Forecast(races, measure), measure.processes
        self._underway: Race | None = None
        self._started = self._drawn_at = time.monotonic()
        self._narration = Narration(lambda line: self.say(f"  {self._race_name}, {line}"))
        self._race_name = "starting"
        self._bar = _BarWithActivities(
            BarColumn(20),
            MofNCompleteColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not (self._console.is_terminal and sys.stderr.isatty()),  # not in a notebook
        )
        self._task = self._bar.add_task("starting", total=self._cells)

    def __enter__(self) -> "Meter":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, line: str) -> None:
        self._console.print(printable(line), soft_wrap=True)
        self._narration.heard_a_line()

    def working(self, activities: Sequence[Activity]) -> None:
        if self._bar.disable:
            self._narration.working(activities)
        elif time.monotonic() - self._drawn_at >= _REDRAW_S:
            self._drawn_at, self._bar.activities = time.monotonic(), activities
            self._bar.refresh()

    def starting(self, race: Race, process: int) -> None:
        if self._underway:
            self._forecast.passed(self._underway)
        self._underway = race
        if not self._forecast.has_begun:
            self._started = time.monotonic()  # waiting for the lock was not work
        doing = ", ".join(dict.fromkeys(f"{c.workload.model} {c.workload.shape}" for c in race))
        self._race_name = doing
        doing += f", process {process + 1} of {self._processes}" if self._processes > 1 else ""
        self._bar.update(
            self._task, description=printable(f"{self._left()}  {doing}"), refresh=True
        )
        if self._bar.disable and process < self._processes - 1:
            self.say(f"Measuring {doing}")

    def finished(self, results: Sequence[Result]) -> None:
        # A job's race is heard of only at its end, with all its sets of processes.
        self._forecast.finished(results, 1 if self._underway else self._processes)
        self._underway, self._bar.activities = None, ()
        left = self._left()
        for result in results:
            self._done += 1
            if self._bar.disable:
                task = "" if result.task == "forward" else f" {result.task}"
                self.say(
                    f"[{self._done}/{self._cells}] {result.model}{task} "
                    f"{shape_name(result.batch, result.seq_len)} {result.setup}: {result.status}"
                    + (f", mean {digits.mean_and_std(result.timing)} ms" if result.timing else "")
                    + (f", {mark}" if (mark := quality.mark_of(result)) else "")
                    + (f" ({left})" if result is results[-1] and self._done < self._cells else "")
                )
        self._bar.update(self._task, completed=self._done, description=left, refresh=True)

    def _left(self) -> str:
        left_s = self._forecast.left_s(time.monotonic() - self._started)
        return f"{'-:--:--' if left_s is None else timedelta(seconds=round(left_s))} left"

"""A bar with the time left on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Sequence
from datetime import timedelta

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

from duelbench.cells import Measure, Rivals
from duelbench.commands.forecast import Forecast
from duelbench.report import digits
from duelbench.report.terminal import console_for, printable
from duelbench.results import Record


class Meter:
    """Drawn only between timings: a thread that animates would take CPU from the workers."""

    def __init__(self, workloads: Sequence[Rivals], measure: Measure) -> None:
        self._console = console_for(stderr=True)
        self._cells, self._done = sum(map(len, workloads)), 0
        self._forecast, self._processes = Forecast(workloads, measure), measure.processes
        self._underway: Rivals | None = None
        self._started = time.monotonic()
        self._bar = Progress(
            BarColumn(20),
            MofNCompleteColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._console.is_terminal,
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

    def starting(self, rivals: Rivals, process: int) -> None:
        if self._underway:
            self._forecast.passed(self._underway)
        self._underway = rivals
        if not self._forecast.has_begun:
            self._started = time.monotonic()  # waiting for the lock was not work
        workload = rivals[0].workload
        doing = f"{workload.model.name} {workload.shape}"
        doing += f", process {process + 1} of {self._processes}" if self._processes > 1 else ""
        self._bar.update(
            self._task, description=printable(f"{self._left()}  {doing}"), refresh=True
        )
        if self._bar.disable and process < self._processes - 1:
            self.say(f"Measuring {doing}")

    def finished(self, records: Sequence[Record]) -> None:
        self._underway = None
        self._forecast.finished(records)
        self._show(records)

    def arrived(self, records: Sequence[Record]) -> None:
        """A workload that a job has measured."""
        self._forecast.finished(records, self._processes)
        self._show(records)

    def _show(self, records: Sequence[Record]) -> None:
        left = self._left()
        for record in records:
            self._done += 1
            if self._bar.disable:
                params, is_ok = record.params, record.status == "ok"
                task = "" if params["task"] == "forward" else f" {params['task']}"
                self.say(
                    f"[{self._done}/{self._cells}] {params['model']}{task} {params['batch']}x"
                    f"{params['seq_len']} {record.label}: {record.status}"
                    + (f", {digits.mean_and_std(record)} ms" if is_ok else "")
                    + (f" ({left})" if record is records[-1] and self._done < self._cells else "")
                )
        self._bar.update(self._task, completed=self._done, description=left, refresh=True)

    def _left(self) -> str:
        left_s = self._forecast.left_s(time.monotonic() - self._started)
        return f"{'-:--:--' if left_s is None else timedelta(seconds=round(left_s))} left"

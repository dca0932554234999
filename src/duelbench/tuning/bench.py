"""Do the search's steps for real, with one pool of workers. Each race is stored as a sweep."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from duelbench.core.cells import Cell
from duelbench.core.decision import CONFIRMED, LOADED, SEARCHED
from duelbench.core.parsers import per_second
from duelbench.measure.building import Built, build
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure, OutOfTime
from duelbench.tuning import proof
from duelbench.tuning.clock import Clock
from duelbench.tuning.feeds import Feeds
from duelbench.tuning.figures import Stage
from duelbench.tuning.job import Job
from duelbench.tuning.judging import Judge
from duelbench.tuning.sizes import Sizes, effort_for
from duelbench.tuning.stages import Stages
from duelbench.tuning.standings import Standings

#: The most that a short race times one cell, unless its fewest turns take longer.
_SHORT_RACE_S = 1.5


class WorkersBench:
    """See ``search.Bench`` for what each method does."""

    def __init__(
        self, job: Job, feeds: Feeds, judge: Judge, pool: Pool, stages: Stages, clock: Clock
    ) -> None:
        self._job = job
        self._feeds = feeds
        self._judge = judge
        self._pool = pool
        self._stages = stages
        self._clock = clock
        #: Builds that have failed. The next short race stores them, so that each has a run.
        self._failed_builds: list[tuple[Cell, Failure]] = []

    def say(self, line: str) -> None:
        self._stages.say(line)

    def _cut_off_after(self, seconds: float) -> None:
        deadline = self._pool.limits.deadline
        deadline.ready_by = deadline.done_by = time.monotonic() + seconds

    def build(self, cells: Sequence[Cell], seconds: float) -> list[Built]:
        self._cut_off_after(math.inf)
        feed = self._feeds.for_preparing(self._job.shapes[0])
        self._pool.end_workers(but=[self._job.plain])  # to make room
        self._cut_off_after(seconds)
        outcomes = build(cells, feed, self._pool, self._job.lanes)
        for cell, _, failure in outcomes:
            if failure and not isinstance(failure, OutOfTime):
                self._failed_builds.append((cell, failure))
        return outcomes

    def time(self, cells: Sequence[Cell], size: Sizes, seconds: float) -> Stage:
        failed, self._failed_builds = self._failed_builds, []
        self._cut_off_after(seconds)
        racing = [*cells, *(cell for cell, _ in failed)]
        timing = {"until": "verdict", "max_seconds": _SHORT_RACE_S}
        if self._job.task.generates:  # whose calls are too slow to wait for a verdict
            timing = {"samples": size.calls}
        return self._race(
            SEARCHED,
            racing,
            rows={"time_rows": size.time_rows, "judge_rows": 1},
            timing=timing | {"warmup": effort_for(self._job).warm_up_passes},
            judged={cell.id: {} for cell in racing},
            failed={cell.id: failure for cell, failure in failed},
        )

    def judge(self, cell: Cell, rows: int, standings: Standings, seconds: float) -> proof.Figures:
        self._cut_off_after(seconds)
        return self._judge.figures(cell, rows, standings)

    def confirm(
        self, cells: Sequence[Cell], size: Sizes, judged: Mapping[str, Mapping[str, Any]]
    ) -> Stage:
        """Lossless cells are judged on a few rows too, unless a lossy finalist has had its trial.

        The race then names the rows of that trial, so that a ``rerun`` judges the same ones.
        """
        self._cut_off_after(math.inf)
        # Turns end when the time is up, though never before there are enough for an interval.
        self._pool.limits.deadline.done_by = self._clock.end
        judge_rows = 2 * size.time_rows
        if judged:
            judge_rows = max(readings["agreement_rows"] for readings in judged.values())
            judged = {cell.id: judged.get(cell.id, {}) for cell in cells}
        # On made-up inputs, a pass is one short call, and warming up ends once calls are steady.
        has_long_passes = self._job.rows or self._job.task.generates
        warmup = effort_for(self._job).warm_up_passes if has_long_passes else None
        return self._race(
            CONFIRMED,
            cells,
            rows={"time_rows": size.time_rows, "judge_rows": judge_rows},
            timing={"samples": size.calls, "warmup": warmup},
            judged=judged,
            failed={},
        )

    def load(self, cells: Sequence[Cell], rate_per_s: float, requests: int) -> Stage:
        self._cut_off_after(math.inf)
        under_load = [
            replace(cell, workload=replace(cell.workload, rate=per_second(rate_per_s)))
            for cell in cells
        ]
        stage = self._race(
            LOADED,
            under_load,
            rows={"judge_rows": 1},
            timing={"samples": requests, "warmup": 1 if self._job.rows else None},
            judged={cell.id: {} for cell in under_load},
            failed={},
        )
        return stage.of(cells)

    def _race(
        self,
        name: str,
        cells: Sequence[Cell],
        *,
        rows: Mapping[str, Any],
        timing: Mapping[str, Any],
        judged: Mapping[str, Mapping[str, Any]],
        failed: Mapping[str, Failure],
    ) -> Stage:
        """Race the cells with these keys of their workloads and of ``measure``.

        Other rows give a cell another id, so all that goes in or out is by the job's own cells.
        """
        sized = {
            cell.id: replace(cell, workload=replace(cell.workload, **rows))
            if self._job.rows
            else cell
            for cell in cells
        }
        self._pool.judged = {sized[key].id: readings for key, readings in judged.items()}
        failures = {sized[key].id: failure for key, failure in failed.items()}
        try:
            return self._stages.race(name, list(sized.values()), timing, failures).of(cells)
        finally:
            self._pool.judged = {}

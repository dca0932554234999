"""The inputs with which a tune's workers are prepared outside a race."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from duelbench.core.cells import Cell
from duelbench.core.keys import Setup, Workload
from duelbench.measure.feeding import Feed, feed_for
from duelbench.measure.workers.pool import Pool
from duelbench.protocol.replies import Opened

_FEW_ROWS: dict[str, Any] = {"time_rows": 8, "judge_rows": 2}
_FEW_PROMPTS: dict[str, Any] = {"time_rows": 1, "judge_rows": 1}


class Feeds:
    def __init__(
        self, baseline: Setup, rivals: Sequence[Setup], opened: Opened, pool: Pool
    ) -> None:
        self._baseline = baseline
        self._rivals = rivals
        self._opened = opened
        self._pool = pool
        self._by_shape: dict[str, Feed] = {}

    def for_preparing(self, shape: Workload) -> Feed:
        """Return a few rows in that shape, the makers' sample, and any rows to calibrate on."""
        feed = self._by_shape.get(shape.id)
        if not feed or not feed.timed.exists():  # a race of the same workload deletes its files
            few_rows = _FEW_PROMPTS if shape.task_kind.generates else _FEW_ROWS
            few = replace(shape, **few_rows) if shape.data else shape
            race = tuple(Cell(few, setup) for setup in (self._baseline, *self._rivals))
            feed = self._by_shape[shape.id] = feed_for(race[0], self._opened, race, self._pool)
        return feed

    def for_judging(self, shape: Workload, start: int, stop: int) -> Feed:
        """Return that stretch of the rows which calibration leaves. The caller deletes it."""
        plain = Cell(stretch_of(shape, start, stop), self._baseline)
        return feed_for(plain, self._opened, (plain,), self._pool)


def stretch_of(shape: Workload, start: int, stop: int) -> Workload:
    """Return the workload that judges these of the rows which calibration leaves."""
    return replace(shape, skip_rows=start, judge_rows=stop - start, time_rows=1)

"""How ``--minutes`` is shared out, and how many rows and calls each stage can afford."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from duelbench.data.rows import usually_timed
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN
from duelbench.stats.latency import fewest_for
from duelbench.stats.passes import FEWEST_FOR_P95

#: For writing the folder, running its script, and logging the model and the report.
HANDOVER_S = 12
#: What a cell costs a race beside its calls, and what a race costs beside its cells.
CELL_S, RACE_S = 1.5, 4
#: Plans leave this share of their time unused, since a machine's pace changes.
_SLACK = 0.05
#: Of the time after the baseline is loaded: the most for confirming, searching and varying.
_CONFIRMING, _SEARCHING, _VARYING = 0.46, 0.13, 0.1
_LONGEST_SEARCH_S, _LONGEST_TIMING_S = 90, 60
_SEARCH_TURNS, _CONFIRM_TURNS = 8, 20
_UNTIMED = 3  # passes, for preparing and warming up
_FEWEST_ROWS, _MOST_SEARCH_ROWS = 8, 100


class Sizes(NamedTuple):
    time_rows: int
    judge_rows: int
    samples: int | None = None


@dataclass
class Schedule:
    """Times are by ``time.monotonic``."""

    started: float
    seconds: float
    search_s: float = 0
    vary_s: float = 0
    confirm_s: float = 0

    @property
    def end(self) -> float:
        """Of all measuring."""
        return self.started + self.seconds - HANDOVER_S

    @property
    def left_s(self) -> float:
        return self.end - time.monotonic()

    def share_out(self, item_s: float, rows: int, varies_shapes: bool) -> None:
        """``item_s`` is plain PyTorch's time for one of the ``rows`` that can be judged."""
        left_s = max(self.left_s, 0)
        wanted_s = RACE_S + 5 * CELL_S + _LONGEST_TIMING_S + 2 * rows * item_s
        self.confirm_s = min(wanted_s, _CONFIRMING * left_s)
        self.search_s = min(_SEARCHING * left_s, _LONGEST_SEARCH_S)
        self.vary_s = min(_VARYING * left_s * (1.7 if varies_shapes else 0.5), _LONGEST_SEARCH_S)

    @property
    def build_by(self) -> float:
        return self.end - self.confirm_s - self.search_s - self.vary_s

    @property
    def build_cut(self) -> float:
        """A build that is under way may take the time for varying, and some for confirming."""
        return self.build_by + self.vary_s + 0.2 * self.confirm_s


def search_rows(spare: int, needed: int) -> int:
    """Few, since every row that helps to choose is lost for confirming."""
    return max(min(spare // 20, _MOST_SEARCH_ROWS, spare - needed), min(_FEWEST_ROWS, spare // 2))


def least_for_search(items_s: Sequence[float], batch: int) -> float:
    """``items_s`` has each cell's guessed time for one row, and ``batch`` is the largest."""
    return RACE_S + CELL_S * len(items_s) + (FEWEST_FOR_MEDIAN + _UNTIMED) * batch * sum(items_s)


def for_search(seconds: float, items_s: Sequence[float], batch: int, most_judged: int) -> Sizes:
    rows = max(seconds - RACE_S - CELL_S * len(items_s), 0) / sum(items_s)
    time_rows = _within(0.75 * rows / (_SEARCH_TURNS + _UNTIMED), 4, 16 * batch + 32)
    judge_rows = _within(0.25 * rows, min(_FEWEST_ROWS, most_judged), most_judged)
    return Sizes(max(time_rows // batch, 1) * batch, judge_rows)


def for_confirming(
    seconds: float,
    items_s: Sequence[float],
    answers_s: float,
    batch: int,
    rows: tuple[int, int],
    needs_p95: bool,
) -> Sizes:
    """``seconds`` is without getting the workers ready, and ``answers_s`` judges one row in all.

    ``rows`` is how many the data has, and how many of them are left to judge.
    """
    (total, spare), row_s = rows, sum(items_s)
    seconds = max(seconds, 0) * (1 - _SLACK)
    timing_s = min(max(seconds - spare * answers_s, 0.2 * seconds), _LONGEST_TIMING_S)
    affordable = timing_s / row_s
    most = min(usually_timed(batch), total) if total else batch
    fewest = min(20, affordable / (FEWEST_FOR_MEDIAN + _UNTIMED))
    time_rows = _within(max(affordable / (_CONFIRM_TURNS / 2 + _UNTIMED), fewest), 1, most)
    calls = max(time_rows // batch, 1)
    turns = max(int(affordable / (calls * batch)) - _UNTIMED, FEWEST_FOR_MEDIAN)
    for_p95 = math.ceil((FEWEST_FOR_P95 if total else fewest_for(95)) / calls)
    needs_p95 |= (for_p95 + _UNTIMED) * calls * batch * row_s < seconds - spare * answers_s
    turns = max(min(turns, max(_CONFIRM_TURNS, 2 * for_p95)), for_p95 * needs_p95)
    turns += turns % 2
    left_s = seconds - (turns + _UNTIMED) * calls * batch * row_s
    judge_rows = _within(left_s / answers_s, min(_FEWEST_ROWS, spare), spare)
    return Sizes(calls * batch, judge_rows, turns * calls)


def _within(value: float, least: int, most: int) -> int:
    return int(max(min(value, most), least))

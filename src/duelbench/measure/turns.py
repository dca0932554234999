"""Warm-up, the order and length of turns, and when to renew workers. No processes, no clock."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from duelbench.core.keys import Measure
from duelbench.core.results import Sample
from duelbench.measure import stopping
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN

#: The shorter the turns, the more alike is the machine that they see.
TURN_MS = 30.0
#: Several instances never begin or end at quite the same time, which short turns would show.
TURN_OF_INSTANCES_MS = 200.0
#: After a pause, caches and thread pools are cold. Calls shorter than this would show it, so
#: their turns begin with as many untimed calls as fit in ``LEAD_IN_MS``, and at least one.
SHORT_CALL_MS = 100.0
LEAD_IN_MS = 40.0
#: A fixed number of samples is spread over at most this many turns.
_MOST_FIXED_TURNS = 30

#: A warm-up compares stretches of calls of this length.
_STRETCH_MS = 120.0
#: A warm-up of a fixed number of calls is asked for in parts of this length.
_FIXED_WARM_UP_PART_MS = 5 * _STRETCH_MS
#: A cell is still warming up while a stretch takes less than this share of the best so far.
_STILL_FALLING_SHARE = 0.95
#: One or two long calls in a row are often quicker by chance, which is no sign of warming up.
_FEWEST_FALLS_FOR_A_TREND = 3

#: Workers are renewed once they have been timed for this many times as long as renewing takes.
_TIMING_PER_RENEWAL = 2
#: A worker is not renewed where that takes more than this share of ``measure.max_seconds``.
_CHEAP_RENEWAL_SHARE = 0.2

#: Floors for times that are divided by, since a coarse clock can read 0.
_SHORTEST_CALL_MS = 1e-3
_SHORTEST_SUMMARY_MS = 1e-6


class Turn(NamedTuple):
    """The timed calls of one turn, with one value for each call in each list that is not empty.

    Several instances each make the same calls, and their values follow each other.
    """

    latency_ms: list[float]
    first_token_ms: list[float]
    started_s: Sequence[float] = ()  # on ``time.perf_counter``
    #: How many of its calls ran at once, on average over its wall time.
    at_once: float = 1


#: Takes one turn, given the timed calls, the untimed ones before them, and the seconds expected.
Taker = Callable[[int, int, float], Turn]


@dataclass
class TimedCell:
    """One cell while it takes turns: how to time it, and what it has given so far."""

    take: Taker
    #: On the user's data, what counts as a call here is a pass, of this many unlike calls.
    calls_per_pass: int = 1
    #: Makes one figure of a turn's calls, as the analysis will.
    summary: Callable[[list[float]], float] = statistics.median
    instances: int = 1
    #: Replaces its worker with a fresh one, if that can be done, and returns the ms that it took.
    renew: Callable[[], float] | None = None
    renewal_ms: float = math.inf
    #: The index of its twin among the cells that it takes turns with.
    twin: int | None = None

    #: What a call took in its latest turn or stretch of warm-up.
    call_ms: float = math.inf
    #: False if its calls were still getting quicker when a warm-up ran out.
    is_steady: bool = True
    #: How often its worker has been renewed.
    worker: int = 0
    turns: list[Turn] = field(default_factory=list)
    summaries: list[Sample] = field(default_factory=list)  # one for each turn
    #: The time of its turns with their lead-ins, which counts toward ``measure.max_seconds``.
    spent_ms: float = 0.0

    def calls_in(self, duration_ms: float) -> int:
        """Return how many calls take about that long, and at least one."""
        return max(1, round(duration_ms / self.call_ms))

    def run(self, calls: int, lead_in: int = 0) -> Turn:
        """Make the calls, and bring ``call_ms`` and ``spent_ms`` up to date."""
        # ``measure.timeout`` covers one call. Before the first, ``call_ms`` is infinite.
        further_calls = calls + lead_in - 1
        expected_ms = further_calls * self.call_ms if further_calls > 0 else 0
        turn = self.take(calls, lead_in, expected_ms / 1000)
        passes_ms = [
            sum(turn.latency_ms[start : start + self.calls_per_pass])
            for start in range(0, len(turn.latency_ms), self.calls_per_pass)
        ]
        self.call_ms = max(statistics.median(passes_ms), _SHORTEST_CALL_MS)
        timed_ms = sum(turn.latency_ms) / turn.at_once + sum(turn.first_token_ms)
        self.spent_ms += timed_ms + lead_in * self.call_ms
        return turn

    def take_turn(self, calls: int, lead_in: int) -> float:
        """Take a turn that counts, and return the ms that it took."""
        before_ms = self.spent_ms
        turn = self.run(calls, lead_in)
        summary_ms = max(self.summary(turn.latency_ms) / turn.at_once, _SHORTEST_SUMMARY_MS)
        self.summaries.append(Sample(0, len(self.turns), summary_ms, worker=self.worker))
        self.turns.append(turn)
        return self.spent_ms - before_ms


def warm_up(cell: TimedCell, measure: Measure) -> None:
    """Make ``measure.warmup`` calls, or else as many as it takes. None counts as time spent."""
    spent_before_ms = cell.spent_ms
    cell.spent_ms = 0.0
    if measure.warmup is None:
        _warm_up_until_steady(cell, budget_ms=measure.max_seconds * 1000)
    else:
        _warm_up_with(cell, calls=math.ceil(measure.warmup / cell.calls_per_pass))
    cell.spent_ms = spent_before_ms


def _warm_up_with(cell: TimedCell, calls: int) -> None:
    while calls:
        part = min(calls, cell.calls_in(_FIXED_WARM_UP_PART_MS))
        cell.run(part)
        calls -= part


def _warm_up_until_steady(cell: TimedCell, budget_ms: float) -> None:
    """Make stretches of calls until one is no quicker than the best so far."""
    cell.run(1)
    # One call of a short program says too little to be compared with.
    while cell.spent_ms < _STRETCH_MS / 2:
        cell.run(cell.calls_in(_STRETCH_MS))
    for falls in itertools.count(1):
        best_ms = cell.call_ms
        cell.run(cell.calls_in(_STRETCH_MS))
        if cell.call_ms >= _STILL_FALLING_SHARE * best_ms:
            return
        if falls >= _FEWEST_FALLS_FOR_A_TREND and cell.spent_ms > budget_ms:
            cell.is_steady = False
            return


def orders(count: int) -> Iterator[list[int]]:
    """Yield, without end, the order in which ``count`` cells take each turn.

    It is a Williams design: each cell has each place, and follows each other one, equally often.
    """
    # The first order alternates between the two ends: 0, 1, count - 1, 2, count - 2 and so on.
    first = [(place + 1) // 2 if place % 2 else -place // 2 % count for place in range(count)]
    rows = []
    for shift in range(count):
        row = [(index + shift) % count for index in first]
        rows.append(row)
        if count % 2:  # an odd number of cells is balanced only with the mirror images
            rows.append(row[::-1])
    return itertools.cycle(rows)


def race(
    cells: Sequence[TimedCell], measure: Measure, is_late: Callable[[], bool] = lambda: False
) -> None:
    """Take turns until there are enough, or until it is late and there are enough for an interval.

    The first cell is the one that the others are compared with.
    """
    for cell in cells:
        warm_up(cell, measure)
    schedule = _Schedule(cells, measure)
    while True:
        schedule.take_turns()
        going_on = schedule.cells_going_on()
        if not going_on or (schedule.can_stop_early and is_late()):
            return
        if len(going_on) < len(schedule.racing):
            schedule.keep_only(going_on)
        else:
            schedule.renew_if_due()


class _Schedule:
    """Where a race stands: who still takes turns, in which order, and since which renewal."""

    def __init__(self, cells: Sequence[TimedCell], measure: Measure) -> None:
        self._cells = cells
        self._measure = measure
        #: Under ``measure.samples``, the calls of each turn. Otherwise it is empty.
        self._fixed_calls = _fixed_calls_per_turn(cells, measure)
        self.racing = list(cells)
        self._orders = orders(len(cells))
        self._turns_taken = 0
        #: The cell that had the latest turn, unless workers have been renewed since.
        self._latest: TimedCell | None = None
        self._turns_since_renewal = 0
        self._timed_since_renewal_ms = 0.0

    def take_turns(self) -> None:
        """Give one turn to each cell that is still racing."""
        for index in next(self._orders):
            cell = self.racing[index]
            if self._fixed_calls:
                calls = self._fixed_calls[self._turns_taken]
            else:
                calls = cell.calls_in(TURN_MS if cell.instances == 1 else TURN_OF_INSTANCES_MS)
            self._timed_since_renewal_ms += cell.take_turn(calls, self._lead_in_for(cell))
            self._latest = cell
        self._turns_taken += 1
        self._turns_since_renewal += 1

    def _lead_in_for(self, cell: TimedCell) -> int:
        """Return how many untimed calls begin the cell's turn."""
        if len(self.racing) == 1:
            return 0
        if cell is self._latest:  # it was paused, but has lost nothing from the caches
            return int(LEAD_IN_MS / 2 / cell.call_ms)
        if cell.call_ms < SHORT_CALL_MS:
            return max(int(LEAD_IN_MS / cell.call_ms), 1)
        return 0

    def cells_going_on(self) -> list[TimedCell]:
        """Return the cells that need another turn."""
        if self._fixed_calls:
            return self.racing if self._turns_taken < len(self._fixed_calls) else []
        so_far = [
            stopping.CellProgress(cell.summaries, cell.spent_ms, self._is_renewed(cell), cell.twin)
            for cell in self._cells
        ]
        return [self._cells[index] for index in stopping.going_on(so_far, self._measure)]

    @property
    def can_stop_early(self) -> bool:
        """Whether the turns so far give an interval."""
        return self._turns_taken >= FEWEST_FOR_MEDIAN and self._is_balanced

    @property
    def _is_balanced(self) -> bool:
        """Whether the number of turns is even, so that each cell went first as often as last."""
        return self._turns_taken % 2 == 0

    def keep_only(self, cells: list[TimedCell]) -> None:
        self.racing = cells
        self._orders = orders(len(cells))

    def renew_if_due(self) -> None:
        """Renew all the workers that are cheap to renew, or none."""
        # Both the present workers and the next ones need enough turns for a median of their own.
        fewest_turns = min(self._turns_since_renewal, self._turns_ahead())
        if len(self.racing) == 1 or fewest_turns < FEWEST_FOR_MEDIAN or not self._is_balanced:
            return
        cheap = [cell for cell in self.racing if self._is_renewed(cell)]
        renewal_ms = sum(cell.renewal_ms for cell in cheap)
        if not cheap or self._timed_since_renewal_ms < _TIMING_PER_RENEWAL * renewal_ms:
            return
        for cell in cheap:
            assert cell.renew
            cell.renewal_ms = cell.renew()
            cell.worker += 1
            warm_up(cell, self._measure)
        self._latest = None
        self._turns_since_renewal = 0
        self._timed_since_renewal_ms = 0.0

    def _is_renewed(self, cell: TimedCell) -> bool:
        """Return whether the cell gets fresh workers during the race, since that is cheap.

        Several sets of processes are fresh workers already.
        """
        is_cheap = cell.renewal_ms <= _CHEAP_RENEWAL_SHARE * self._measure.max_seconds * 1000
        return cell.renew is not None and is_cheap and self._measure.processes == 1

    def _turns_ahead(self) -> float:
        """Return how many more turns are planned, or else fit in ``measure.max_seconds``."""
        if self._fixed_calls:
            return len(self._fixed_calls) - self._turns_taken
        spent_ms = statistics.fmean(cell.spent_ms for cell in self.racing)
        return self._turns_taken * (self._measure.max_seconds * 1000 / spent_ms - 1)


def _fixed_calls_per_turn(cells: Sequence[TimedCell], measure: Measure) -> list[int]:
    """Spread ``measure.samples`` evenly over turns. With data, no cell gets fewer than that."""
    if not measure.samples:
        return []
    calls = math.ceil(measure.samples / min(cell.calls_per_pass for cell in cells))
    turns = min(calls, _MOST_FIXED_TURNS)
    each, left_over = divmod(calls, turns)
    return [each + 1 if turn < left_over else each for turn in range(turns)]

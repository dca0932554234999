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
#: After a pause, caches and thread pools are cold. Calls shorter than this would show it, so
#: their turns begin with as many untimed calls as fit in ``LEAD_IN_MS``, and at least one.
SHORT_CALL_MS = 100.0
LEAD_IN_MS = 40.0
_STRETCH_MS = 120.0  # of a warm-up
#: Workers are renewed once they have been timed for this many times as long as renewing takes.
_TIMING_PER_RENEWAL = 2
#: Renewing is dear where it takes more than this share of ``measure.max_seconds``.
_CHEAP = 0.2
_MOST_FIXED_TURNS = 30
_STEADY = 0.95
#: One or two long calls in a row are often quicker by chance, which is no sign of warming up.
_FEWEST_FALLS_FOR_A_TREND = 3


class Turn(NamedTuple):
    latency_ms: list[float]
    first_token_ms: list[float]


#: Takes one turn, given the timed calls, the untimed ones before them, and the seconds expected.
Taker = Callable[[int, int, float], Turn]


@dataclass
class Runner:
    """One cell in a race."""

    take: Taker
    #: On the user's data, what counts as a call here is a pass, of this many unlike calls.
    calls_per_pass: int = 1
    #: Makes one figure of a turn's calls, as the analysis will.
    summary: Callable[[list[float]], float] = statistics.median
    #: Replaces its worker with a fresh one, if that can be done, and returns the ms that it took.
    renew: Callable[[], float] | None = None
    renewal_ms: float = math.inf
    twin: int | None = None  # the place of its old side among the runners
    call_ms: float = math.inf
    is_steady: bool = True
    worker: int = 0
    turns: list[Turn] = field(default_factory=list)
    summaries: list[Sample] = field(default_factory=list)  # one for each turn
    spent_ms: float = 0.0

    def calls_in(self, duration_ms: float) -> int:
        return max(1, round(duration_ms / self.call_ms))

    def run(self, calls: int, lead_in: int = 0) -> Turn:
        expected_ms = (calls + lead_in - 1) * self.call_ms if calls + lead_in > 1 else 0
        turn = self.take(calls, lead_in, expected_ms / 1000)
        step, times = self.calls_per_pass, turn.latency_ms
        passes = (sum(times[start : start + step]) for start in range(0, len(times), step))
        self.call_ms = max(statistics.median(passes), 1e-3)
        self.spent_ms += sum(turn.latency_ms) + sum(turn.first_token_ms) + lead_in * self.call_ms
        return turn


def warm_up(runner: Runner, measure: Measure) -> None:
    """A fixed number of calls, or until a stretch of them is no quicker than the best so far."""
    timed_ms, runner.spent_ms = runner.spent_ms, 0.0
    if measure.warmup is not None:
        left = math.ceil(measure.warmup / runner.calls_per_pass)
        while left:
            calls = min(left, runner.calls_in(5 * _STRETCH_MS))
            runner.run(calls)
            left -= calls
    else:
        best_ms, falls = math.inf, 0
        runner.run(1)
        while runner.call_ms < _STEADY * best_ms:
            falls += best_ms < math.inf
            if falls >= _FEWEST_FALLS_FOR_A_TREND and runner.spent_ms > measure.max_seconds * 1000:
                runner.is_steady = False
                break
            # One call of a short program says too little to be compared with.
            is_stretch = best_ms < math.inf or runner.spent_ms >= _STRETCH_MS / 2
            best_ms = runner.call_ms if is_stretch else math.inf
            runner.run(runner.calls_in(_STRETCH_MS))
    runner.spent_ms = timed_ms


def orders(count: int) -> Iterator[list[int]]:
    """A Williams design: each runner has each place, and follows each other one, equally often."""
    first = [(place + 1) // 2 if place % 2 else -place // 2 % count for place in range(count)]
    rows = [[(runner + shift) % count for runner in first] for shift in range(count)]
    if count % 2:
        rows = [order for row in rows for order in (row, row[::-1])]
    return itertools.cycle(rows)


def race(
    runners: Sequence[Runner], measure: Measure, is_late: Callable[[], bool] = lambda: False
) -> None:
    """Take turns until there are enough, or until it is late and there are enough for an interval.

    The first runner is what the others are compared with.
    """
    for runner in runners:
        warm_up(runner, measure)
    fewest = min(runner.calls_per_pass for runner in runners)
    fixed = _fixed_turns(math.ceil(measure.samples / fewest)) if measure.samples else []
    racing, schedule = list(runners), orders(len(runners))
    renewed_at, timed_ms, latest = 0, 0.0, None
    for number in itertools.count(1):
        for runner in (racing[index] for index in next(schedule)):
            lead_in = _lead_in(runner, latest) if len(racing) > 1 else 0
            timed_ms += _take_turn(runner, fixed[number - 1] if fixed else 0, lead_in)
            latest = runner
        going_on = racing if fixed else _going_on(runners, measure)
        must_stop = number >= FEWEST_FOR_MEDIAN and number % 2 == 0 and is_late()
        if not going_on or number == len(fixed) or must_stop:
            return
        ahead = len(fixed) - number if fixed else _turns_in_budget(racing, number, measure)
        is_long = min(number - renewed_at, ahead) >= FEWEST_FOR_MEDIAN and number % 2 == 0
        if len(going_on) < len(racing):
            racing, schedule = going_on, orders(len(going_on))
        elif is_long and (due := _due_for_renewal(racing, timed_ms, measure)):
            for runner in due:
                _renew(runner, measure)
            renewed_at, timed_ms, latest = number, 0.0, None


def _going_on(runners: Sequence[Runner], measure: Measure) -> list[Runner]:
    entries = [
        stopping.Entry(r.summaries, r.spent_ms, _is_cheap(r, measure), r.twin) for r in runners
    ]
    return [runners[place] for place in stopping.going_on(entries, measure)]


def _due_for_renewal(racing: Sequence[Runner], timed_ms: float, measure: Measure) -> list[Runner]:
    """All that are cheap to renew, or none."""
    cheap = [runner for runner in racing if _is_cheap(runner, measure)]
    is_due = timed_ms >= _TIMING_PER_RENEWAL * sum(runner.renewal_ms for runner in cheap)
    return cheap if is_due and len(racing) > 1 else []


def _lead_in(runner: Runner, latest: Runner | None) -> int:
    """One that had the latest turn too has lost nothing from the caches."""
    if runner is latest:
        return int(LEAD_IN_MS / 2 / runner.call_ms)
    return max(int(LEAD_IN_MS / runner.call_ms), 1) if runner.call_ms < SHORT_CALL_MS else 0


def _take_turn(runner: Runner, calls: int, lead_in: int) -> float:
    """Of the usual length if ``calls`` is 0. Returns the ms that it took."""
    before_ms = runner.spent_ms
    turn = runner.run(calls or runner.calls_in(TURN_MS), lead_in)
    figure = max(runner.summary(turn.latency_ms), 1e-6)
    runner.summaries.append(Sample(0, len(runner.turns), figure, worker=runner.worker))
    runner.turns.append(turn)
    return runner.spent_ms - before_ms


def _is_cheap(runner: Runner, measure: Measure) -> bool:
    """Several sets of processes are fresh workers already."""
    is_quick = runner.renewal_ms <= _CHEAP * measure.max_seconds * 1000
    return runner.renew is not None and is_quick and measure.processes == 1


def _turns_in_budget(racing: Sequence[Runner], taken: int, measure: Measure) -> float:
    return taken * (measure.max_seconds * 1000 / statistics.fmean(r.spent_ms for r in racing) - 1)


def _renew(runner: Runner, measure: Measure) -> None:
    assert runner.renew
    runner.renewal_ms = runner.renew()
    runner.worker += 1
    warm_up(runner, measure)


def _fixed_turns(samples: int) -> list[int]:
    turns = min(samples, _MOST_FIXED_TURNS)
    return [samples // turns + (turn < samples % turns) for turn in range(turns)]

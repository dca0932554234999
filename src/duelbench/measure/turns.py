"""Warm-up, the order and length of turns, and when to stop. No processes, no clock."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from duelbench.keys import Measure
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN, is_within, median_of

TURN_MS = 60.0
#: After a pause, caches and thread pools are cold. Calls shorter than this would show it, so
#: their turns begin with untimed calls, for at least ``LEAD_IN_MS``.
SHORT_CALL_MS = 100.0
LEAD_IN_MS = 40.0
FEWEST_CALLS = 5
#: A narrow interval from fewer turns than this is too often luck.
_FEWEST_TURNS_TO_BE_PRECISE = 10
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
    call_ms: float = math.inf
    is_steady: bool = True
    turns: list[Turn] = field(default_factory=list)
    medians_ms: list[float] = field(default_factory=list)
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
    if measure.warmup is not None:
        left = math.ceil(measure.warmup / runner.calls_per_pass)
        while left:
            calls = min(left, runner.calls_in(10 * TURN_MS))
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
            is_stretch = (
                best_ms < math.inf or runner.call_ms >= TURN_MS or runner.spent_ms >= TURN_MS
            )
            best_ms = runner.call_ms if is_stretch else math.inf
            runner.run(runner.calls_in(2 * TURN_MS))
    runner.spent_ms = 0.0


def orders(count: int) -> Iterator[list[int]]:
    """A Williams design: each runner has each place, and follows each other one, equally often."""
    first = [(place + 1) // 2 if place % 2 else -place // 2 % count for place in range(count)]
    rows = [[(runner + shift) % count for runner in first] for shift in range(count)]
    if count % 2:
        rows = [order for row in rows for order in (row, row[::-1])]
    return itertools.cycle(rows)


def race(runners: Sequence[Runner], measure: Measure) -> None:
    """Take turns until there are enough. The first runner is what the others are compared with."""
    for runner in runners:
        warm_up(runner, measure)
    fewest = min(runner.calls_per_pass for runner in runners)
    fixed = _fixed_turns(math.ceil(measure.samples / fewest)) if measure.samples else None
    for number, order in enumerate(orders(len(runners)), 1):
        for runner in (runners[index] for index in order):
            is_cold = len(runners) > 1 and runner.call_ms < SHORT_CALL_MS
            calls = fixed[number - 1] if fixed else runner.calls_in(TURN_MS)
            lead_in = math.ceil(LEAD_IN_MS / runner.call_ms) if is_cold else 0
            runner.turns.append(runner.run(calls, lead_in))
            runner.medians_ms.append(runner.call_ms)
        if number == len(fixed) if fixed else _is_enough(runners, measure):
            return


def _fixed_turns(samples: int) -> list[int]:
    turns = min(samples, _MOST_FIXED_TURNS)
    return [samples // turns + (turn < samples % turns) for turn in range(turns)]


def _is_enough(runners: Sequence[Runner], measure: Measure) -> bool:
    """Looks at the intervals' widths and never at where they lie, which would breed winners."""
    first, *others = runners
    turns = len(first.turns)
    if turns < (FEWEST_FOR_MEDIAN if others else FEWEST_CALLS) or (others and turns % 2):
        return False
    # The runners share their time and stop together, so that all saw the same machine.
    if sum(runner.spent_ms for runner in runners) >= measure.max_seconds * 1000 * len(runners):
        return True
    if turns < _FEWEST_TURNS_TO_BE_PRECISE:
        return False
    series = [
        [theirs / ours for theirs, ours in zip(first.medians_ms, runner.medians_ms, strict=True)]
        for runner in others
    ]
    return all(
        is_within(median_of(values), measure.precision) for values in series or [first.medians_ms]
    )

"""How much time a sweep has left, given that its largest shapes come last and cost most."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from duelbench.core.abilities import why_unsupported
from duelbench.core.cells import Cell, Race
from duelbench.core.keys import Measure
from duelbench.core.max_length import is_too_long
from duelbench.core.results import Result
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN

# Rough costs of a cell beside its timing. Only their proportion to the rest matters.
_UPKEEP_S = 3.0
_UNTIMED_CALLS = 3
_USUAL_WARMUP_CALLS = 2

#: Gives the seconds that a call takes, from its number of tokens.
_CallTime = Callable[[int], float]


class _Size(NamedTuple):
    """What the cost of a cell is taken to depend on."""

    heat_id: str
    tokens: int  # of one call


@dataclass(frozen=True)
class _Work:
    """What there is to do in one race."""

    size: _Size
    length: int  # the positions of one row
    cells: int  # that will be run


class Forecast:
    """Foretells the time left from the calls that were timed so far."""

    def __init__(self, races: Sequence[Race], measure: Measure) -> None:
        self._measure = measure
        #: By the id of its first cell, each race that has a cell to run.
        self._work: dict[str, _Work] = {}
        # These two count a cell once for each set of processes.
        self._cells_done: Counter[_Size] = Counter()
        self._cells_left: Counter[_Size] = Counter()
        # These three are by the heat's id.
        self._call_s_by_tokens: defaultdict[str, dict[int, float]] = defaultdict(dict)
        self._races_left_by_length: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._lengths_timed: defaultdict[str, set[int]] = defaultdict(set)

        for race in races:
            cells = [cell for cell in race if _will_run(cell)]
            if not cells:
                continue
            first = race[0]
            size = _Size(first.heat_id, first.workload.tokens)
            work = _Work(size=size, length=first.workload.positions, cells=len(cells))
            self._work[first.id] = work
            self._cells_left[size] += work.cells * measure.processes
            self._races_left_by_length[size.heat_id][work.length] += 1

    @property
    def has_begun(self) -> bool:
        """Whether a set of processes is through with any race that had a cell to run."""
        return bool(self._cells_done)

    def passed(self, race: Race) -> None:
        """Note that one set of processes, but not the last, is through with this race."""
        if work := self._work.get(race[0].id):
            self._cells_done[work.size] += work.cells
            self._cells_left[work.size] -= work.cells

    def finished(self, results: Sequence[Result], processes: int = 1) -> None:
        """Note a race's results, and that its last ``processes`` sets of processes are through."""
        work = self._work.get(results[0].cell_id)
        if work is None:
            return
        heat_id, tokens = work.size
        calls_ms = [result.timing.latency_median_ms for result in results if result.timing]
        self._races_left_by_length[heat_id][work.length] -= 1
        self._cells_left[work.size] -= work.cells * processes
        # A cell that failed has cost little, so it says nothing of the pace.
        self._cells_done[work.size] += len(calls_ms) * processes
        if calls_ms:
            self._lengths_timed[heat_id].add(work.length)
            self._call_s_by_tokens[heat_id][tokens] = statistics.fmean(calls_ms) / 1000

    def left_s(self, elapsed_s: float) -> float | None:
        """Return the seconds left if the work so far took ``elapsed_s``, or None if unknown."""
        call_times = {
            heat_id: _interpolated(measured)
            for heat_id, measured in self._call_s_by_tokens.items()
            if self._can_foretell(heat_id)
        }
        if self._call_s_by_tokens and not call_times:
            return None
        done_s = self._cost_s(self._cells_done, call_times)
        if not done_s:
            return None
        return elapsed_s * self._cost_s(self._cells_left, call_times) / done_s

    def _can_foretell(self, heat_id: str) -> bool:
        """Return whether the heat's timed races say enough about those that are left.

        Batches of one length say nothing of another: Transformer-XL's calls grow with the batch,
        and hardly with the length.
        """
        lengths_timed = self._lengths_timed[heat_id]
        races_left = self._races_left_by_length[heat_id]
        lengths_left = {length for length, races in races_left.items() if races > 0}
        return len(lengths_timed) > 1 or lengths_left <= lengths_timed

    def _cost_s(self, cells: Counter[_Size], call_times: Mapping[str, _CallTime]) -> float:
        """Return a guess at the seconds that these cells take. ``call_times`` is by heat."""
        measure = self._measure
        warmup_calls = _USUAL_WARMUP_CALLS if measure.warmup is None else measure.warmup
        calls = (measure.samples or FEWEST_FOR_MEDIAN) + _UNTIMED_CALLS + warmup_calls
        least_timing_s = 0 if measure.samples else measure.max_seconds
        # A heat that cannot be foretold yet is taken to be like the latest that can.
        latest = list(call_times.values())[-1] if call_times else None

        total_s = 0.0
        for size, count in cells.items():
            call_time = call_times.get(size.heat_id, latest)
            calls_s = calls * call_time(size.tokens) if call_time else 0
            total_s += count * (_UPKEEP_S + max(least_timing_s, calls_s))
        return total_s


def _will_run(cell: Cell) -> bool:
    """Return False for a cell that gets its status without a worker, and so takes no time."""
    return not is_too_long(cell.workload) and not why_unsupported(cell.workload, cell.setup)


def _interpolated(call_s_by_tokens: Mapping[int, float]) -> _CallTime:
    """Return a call's time as measured, or on the line from the smallest shape to the largest."""
    fewest_tokens = min(call_s_by_tokens)
    most_tokens = max(call_s_by_tokens)
    growth_s = max(call_s_by_tokens[most_tokens] - call_s_by_tokens[fewest_tokens], 0)
    s_per_token = growth_s / max(most_tokens - fewest_tokens, 1)

    def call_s(tokens: int) -> float:
        if tokens in call_s_by_tokens:
            return call_s_by_tokens[tokens]
        return call_s_by_tokens[fewest_tokens] + s_per_token * max(tokens - fewest_tokens, 0)

    return call_s

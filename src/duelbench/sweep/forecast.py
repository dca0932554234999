"""How much of a sweep's work is done, given that its largest shapes come last and cost most."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from duelbench.core.cells import Cell, Race
from duelbench.core.keys import Measure
from duelbench.core.max_length import is_too_long
from duelbench.core.results import Result
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN

#: Rough costs of a cell beside its timing. Only their proportion to the rest matters.
_UPKEEP_S, _UNTIMED_CALLS = 3.0, 3

_Size = tuple[str, int]  # a heat's id, and the tokens of a call
_Line = Callable[[int], float]


class Forecast:
    def __init__(self, races: Sequence[Race], measure: Measure) -> None:
        self._measure = measure
        self._done: Counter[_Size] = Counter()
        self._left: Counter[_Size] = Counter()
        self._call_s: dict[str, dict[int, float]] = {}
        self._first_cells: dict[str, Cell] = {}  # by id, of the races that will run
        self._lengths_left: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._lengths_timed: defaultdict[str, set[int]] = defaultdict(set)
        for race in races:
            if not all(is_too_long(cell.workload) for cell in race):
                first = self._first_cells[race[0].id] = race[0]
                self._left[_size_of(first)] += len(race) * measure.processes
                self._lengths_left[first.heat_id][first.workload.positions] += 1

    @property
    def has_begun(self) -> bool:
        return bool(self._done)

    def passed(self, race: Race) -> None:
        """One set of processes, but not the last, is through with this race."""
        if race[0].id in self._first_cells:
            self._count(_size_of(race[0]), len(race))

    def finished(self, results: Sequence[Result], processes: int = 1) -> None:
        if not (first := self._first_cells.get(results[0].cell_id)):
            return
        heat, tokens = size = _size_of(first)
        self._lengths_left[heat][first.workload.positions] -= 1
        calls_ms = [r.timing.latency_median_ms for r in results if r.timing]
        self._count(size, len(calls_ms) * processes)
        self._left[size] -= (len(results) - len(calls_ms)) * processes  # they cost little
        if calls_ms:
            self._lengths_timed[heat].add(first.workload.positions)
            self._call_s.setdefault(heat, {})[tokens] = statistics.fmean(calls_ms) / 1000

    def left_s(self, elapsed_s: float) -> float | None:
        lines = {h: _line_through(known) for h, known in self._call_s.items() if self._foretells(h)}
        if self._call_s and not lines:
            return None
        done = self._cost_s(self._done, lines)
        return elapsed_s * self._cost_s(self._left, lines) / done if done else None

    def _foretells(self, heat: str) -> bool:
        """Batches of one length say nothing of another: Transformer-XL's calls grow with the
        batch, and hardly with the length."""
        timed = self._lengths_timed[heat]
        return len(timed) > 1 or (+self._lengths_left[heat]).keys() <= timed

    def _count(self, size: _Size, cells: int) -> None:
        self._done[size] += cells
        self._left[size] -= cells

    def _cost_s(self, cells: Counter[_Size], lines: Mapping[str, _Line]) -> float:
        samples, warmup = self._measure.samples, self._measure.warmup
        calls = (samples or FEWEST_FOR_MEDIAN) + _UNTIMED_CALLS + (2 if warmup is None else warmup)
        least_s = 0 if samples else self._measure.max_seconds
        # A model without a line of its own is taken to be like the latest.
        latest = next(reversed([*lines.values()]), lambda tokens: 0.0)
        return sum(
            count * (_UPKEEP_S + max(least_s, calls * lines.get(heat, latest)(tokens)))
            for (heat, tokens), count in cells.items()
        )


def _size_of(cell: Cell) -> _Size:
    return cell.heat_id, cell.workload.tokens


def _line_through(known: Mapping[int, float]) -> _Line:
    """Seconds by tokens: as measured, or on the line from the smallest shape to the largest."""
    low, high = min(known), max(known)
    slope = max(known[high] - known[low], 0) / (high - low or 1)
    return lambda tokens: known.get(tokens, known[low] + slope * max(tokens - low, 0))

"""How much of a sweep's work is done, given that its largest shapes come last and cost most."""

import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from duelbench.cells import HeatKey, Measure, Rivals
from duelbench.config.lengths import is_too_long
from duelbench.results import Record
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN

#: Rough costs of a cell beside its timing. Only their proportion to the rest matters.
_UPKEEP_S, _UNTIMED_CALLS = 3.0, 3

_Size = tuple[HeatKey, int]  # with the tokens of a call


class Forecast:
    def __init__(self, workloads: Sequence[Rivals], measure: Measure) -> None:
        self._measure = measure
        self._done: Counter[_Size] = Counter()
        self._left: Counter[_Size] = Counter()
        self._call_s: dict[HeatKey, dict[int, float]] = {}
        self._sizes: dict[str, _Size] = {}  # by id, of the workloads that will run
        for rivals in workloads:
            if not is_too_long(workload := rivals[0].workload):
                size = self._sizes[workload.id] = workload.heat, workload.tokens
                self._left[size] += len(rivals) * measure.processes

    @property
    def has_begun(self) -> bool:
        return bool(self._done)

    def passed(self, rivals: Rivals) -> None:
        """One set of processes, but not the last, is through with this workload."""
        if size := self._sizes.get(rivals[0].workload.id):
            self._count(size, len(rivals))

    def finished(self, records: Sequence[Record], processes: int = 1) -> None:
        if not (size := self._sizes.get(records[0].tags["workload_id"])):
            return
        calls_ms = [r.metrics["latency_median_ms"] for r in records if r.status == "ok"]
        self._count(size, len(calls_ms) * processes)
        self._left[size] -= (len(records) - len(calls_ms)) * processes  # they cost little
        if calls_ms:
            heat, tokens = size
            self._call_s.setdefault(heat, {})[tokens] = statistics.fmean(calls_ms) / 1000

    def left_s(self, elapsed_s: float) -> float | None:
        done = self._cost_s(self._done)
        return elapsed_s * self._cost_s(self._left) / done if done else None

    def _count(self, size: _Size, cells: int) -> None:
        self._done[size] += cells
        self._left[size] -= cells

    def _cost_s(self, cells: Counter[_Size]) -> float:
        samples, warmup = self._measure.samples, self._measure.warmup
        calls = (samples or FEWEST_FOR_MEDIAN) + _UNTIMED_CALLS + (2 if warmup is None else warmup)
        least_s = 0 if samples else self._measure.max_seconds
        lines = {heat: _line_through(known) for heat, known in self._call_s.items()}
        # Nothing is known of a model before it has run, so it is taken to be like the latest.
        latest = next(reversed(lines.values()), lambda tokens: 0.0)
        return sum(
            count * (_UPKEEP_S + max(least_s, calls * lines.get(heat, latest)(tokens)))
            for (heat, tokens), count in cells.items()
        )


def _line_through(known: Mapping[int, float]) -> Callable[[int], float]:
    """Seconds by tokens: as measured, or on the line from the smallest shape to the largest."""
    low, high = min(known), max(known)
    slope = max(known[high] - known[low], 0) / (high - low or 1)
    return lambda tokens: known.get(tokens, known[low] + slope * max(tokens - low, 0))

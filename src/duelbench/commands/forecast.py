"""How much of a sweep's work is done, given that its largest shapes come last and cost most."""

import statistics
from collections import Counter
from collections.abc import Sequence

from duelbench.cells import Measure, Rivals
from duelbench.config.lengths import is_too_long
from duelbench.results import Record
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN

#: Rough costs of a cell beside its timing. Only their proportion to the rest matters.
_UPKEEP_S, _UNTIMED_CALLS = 3.0, 3

_Heat = tuple[str, str]  # model and task
_Size = tuple[_Heat, int]  # with the tokens of a call


class Forecast:
    def __init__(self, workloads: Sequence[Rivals], measure: Measure) -> None:
        self._measure = measure
        self._done: Counter[_Size] = Counter()
        self._left: Counter[_Size] = Counter()
        self._call_s: dict[_Heat, dict[int, float]] = {}
        self._never_run = {r[0].workload.id for r in workloads if is_too_long(r[0].workload)}
        for rivals in workloads:
            if rivals[0].workload.id not in self._never_run:
                self._left[_size_of(rivals)] += len(rivals) * measure.processes

    @property
    def has_begun(self) -> bool:
        return bool(self._done)

    def passed(self, rivals: Rivals) -> None:
        """One set of processes, but not the last, is through with this workload."""
        if rivals[0].workload.id not in self._never_run:
            self._count(_size_of(rivals), len(rivals))

    def finished(self, records: Sequence[Record], processes: int = 1) -> None:
        if records[0].tags["workload_id"] in self._never_run:
            return
        params = records[0].params
        heat = params["model"], params["task"]
        tokens = int(params["batch"]) * int(params["seq_len"])
        calls_ms = [r.metrics["latency_median_ms"] for r in records if r.status == "ok"]
        self._count((heat, tokens), len(calls_ms) * processes)
        self._left[heat, tokens] -= (len(records) - len(calls_ms)) * processes  # they cost little
        if calls_ms:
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
        return sum(
            count * (_UPKEEP_S + max(least_s, calls * self._expected_call_s(*size)))
            for size, count in cells.items()
        )

    def _expected_call_s(self, heat: _Heat, tokens: int) -> float:
        """On the line through the heat's smallest and largest shape so far.

        Nothing is known of a model before it has run, so it is taken to be like the latest.
        """
        known = self._call_s.get(heat) or next(reversed(self._call_s.values()), {0: 0.0})
        if tokens in known:
            return known[tokens]
        low, high = min(known), max(known)
        slope = max(known[high] - known[low], 0) / (high - low or 1)
        return known[low] + slope * max(tokens - low, 0)


def _size_of(rivals: Rivals) -> _Size:
    workload = rivals[0].workload
    return (workload.model.name, workload.task), workload.batch * workload.seq_len

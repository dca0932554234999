"""Profile a program in rounds, each with calls under the profiler and calls without it."""

import csv
import gzip
import math
import statistics
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from duelbench.core import profiles
from duelbench.core.inputs import Inputs
from duelbench.core.profiles import KINDS, OUTSIDE, Operator, Profile
from duelbench.protocol.replies import Profiled
from duelbench.worker.backend import Backend, Call, Program
from duelbench.worker.batched import typical_calls
from duelbench.worker.profiling import attribution
from duelbench.worker.profiling.attribution import Named
from duelbench.worker.profiling.events import Kernel
from duelbench.worker.serving import timing

#: Calls that take less than this together get an untimed lead-in, since cold caches would show.
_SHORT_MS = 60
#: Shorter calls are repeated within a round, but not so often that their trace grows large.
_LEAST_ROUND_MS = 15
_MOST_REPEATS = 5
#: A process is idle if it uses less than half a core for this long.
_IDLE_S = 0.005
_MOST_LOOKS_FOR_IDLENESS = 40
_LONGEST_NAME = 60
#: For normal noise, a median's standard error is this many times that of a mean.
_ERROR_OF_A_MEDIAN = 1.25


class Rounds:
    def __init__(
        self, backend: Backend, program: Program, inputs: Inputs, batches: int, call_ms: float
    ) -> None:
        """Get ready to profile so many of the inputs' batches, each of which took ``call_ms``."""
        self._backend = backend
        self._profiler = backend.profiler(inputs)
        calls_by_place = typical_calls(program, inputs, batches)
        self._places = list(calls_by_place)
        self._unprofiled_calls = list(calls_by_place.values())
        self._profiled_calls = self._unprofiled_calls
        if own_program := self._profiler.own_program:
            self._profiled_calls = list(typical_calls(own_program, inputs, batches).values())
            for _ in range(own_program.compile_calls):
                self._mean_ms(self._profiled_calls)
        together_ms = call_ms * len(self._profiled_calls)
        self._needs_lead_in = together_ms < _SHORT_MS
        self._repeats = min(math.ceil(_LEAST_ROUND_MS / together_ms), _MOST_REPEATS)
        # The mean time of a call in each round.
        self._profiled_ms: list[float] = []
        self._unprofiled_ms: list[float] = []

    def take_one(self) -> None:
        """Take a round. Its two halves go first in turns, so that a cold start falls on both."""
        halves = [self._call_unprofiled, self._call_profiled]
        if len(self._profiled_ms) % 2:
            halves.reverse()
        for half in halves:
            half()

    def _call_unprofiled(self) -> None:
        self._lead_in(self._unprofiled_calls)
        self._unprofiled_ms.append(self._mean_ms(self._unprofiled_calls * self._repeats))

    def _call_profiled(self) -> None:
        self._lead_in(self._profiled_calls)
        calls = self._profiled_calls * self._repeats
        self._profiler.record(lambda: self._profiled_ms.append(self._mean_ms(calls)))

    def _lead_in(self, calls: Sequence[Call]) -> None:
        if self._profiler.own_program:  # the other program's threads spin for a while after a call
            _wait_until_idle()
        if self._needs_lead_in:
            self._mean_ms(calls[-1:])

    def _mean_ms(self, calls: Sequence[Call]) -> float:
        return statistics.fmean([timing.latency_ms(call, self._backend) for call in calls])

    def finish(self) -> Profiled:
        """Return the profile, and write its trace and its table of operators."""
        recordings, trace = self._profiler.finish()
        if not all(recordings):
            raise RuntimeError("the engine's profiler saw no kernel")
        calls = len(self._profiled_calls) * self._repeats
        times_ms = [
            {named: ms / calls for named, ms in attribution.time_by_operator(kernels).items()}
            for kernels in recordings
        ]
        operators = _operators_of(times_ms, recordings[-1], calls)
        pairs = zip(self._profiled_ms, self._unprofiled_ms, strict=True)
        profile = Profile(
            rounds_ms=self._rounds_by_kind(times_ms),
            operators=operators[: profiles.MOST_OPERATORS],
            slowdown=_rounded(statistics.median(profiled / plain for profiled, plain in pairs)),
            timed_ms=_rounded(statistics.median(self._unprofiled_ms)),
            blends_attention=any(kernel.blends_attention for kernel in recordings[-1]),
        )
        files = self._write_files(trace, operators)
        return {"profile": profile.text, "batches": self._places, "files": files}

    def _rounds_by_kind(self, times_ms: Sequence[Mapping[Named, float]]) -> dict[str, list[float]]:
        rounds_ms: dict[str, list[float]] = {kind: [] for kind in KINDS}
        rounds = zip(times_ms, self._profiled_ms, self._unprofiled_ms, strict=True)
        for by_operator, profiled_ms, unprofiled_ms in rounds:
            by_kind = dict.fromkeys(KINDS, 0.0)
            for (_name, kind), time_ms in by_operator.items():
                by_kind[kind] += time_ms
            kernels_ms = sum(by_operator.values())
            by_kind[OUTSIDE] = attribution.outside_ms(kernels_ms, profiled_ms, unprofiled_ms)
            for kind, time_ms in by_kind.items():
                rounds_ms[kind].append(_rounded(time_ms))
        return rounds_ms

    def _write_files(self, trace: bytes, operators: Sequence[Operator]) -> dict[str, str]:
        trace_file = Path(self._backend.job.scratch, profiles.TRACE_FILE)
        trace_file.write_bytes(gzip.compress(trace, compresslevel=3))
        table_file = trace_file.with_name(profiles.OPERATORS_FILE)
        with table_file.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([Operator._fields, *operators])
        return {path.name: str(path) for path in (trace_file, table_file)}


def _operators_of(
    times_ms: Sequence[Mapping[Named, float]], last_kernels: Sequence[Kernel], calls: int
) -> list[Operator]:
    """Return the operators of the last round with their times over all rounds, longest first."""
    operators = []
    for (name, kind), runs in Counter((one.name, one.kind) for one in last_kernels).items():
        rounds_ms = [by_operator.get((name, kind), 0) for by_operator in times_ms]
        error_ms = _ERROR_OF_A_MEDIAN * statistics.stdev(rounds_ms) / math.sqrt(len(rounds_ms))
        figures = map(_rounded, (runs / calls, statistics.median(rounds_ms), error_ms))
        operators.append(Operator(name[:_LONGEST_NAME], kind, *figures))
    return sorted(operators, key=lambda operator: -operator.median_ms)


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _wait_until_idle() -> None:
    for _ in range(_MOST_LOOKS_FOR_IDLENESS):
        used_s = time.process_time()
        time.sleep(_IDLE_S)
        if time.process_time() - used_s < _IDLE_S / 2:
            return

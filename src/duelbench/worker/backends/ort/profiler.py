"""ONNX Runtime's profiler, which is on for a session's whole life and is read once at its end."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from duelbench.core.profiles import ATTENTION, MATMUL
from duelbench.worker.backend import Call, Profiler, Program
from duelbench.worker.backends.ort.kernels import ATTENTION_WITH_WEIGHTS, kernels_among, layers_in
from duelbench.worker.profiling.events import Kernel
from duelbench.worker.profiling.kinds import kind_of

#: These only run other kernels.
_CONTROL_FLOW = ("If", "Loop", "Scan")
#: It drops any event beyond these.
_MOST_EVENTS = 1_000_000


class OrtProfiler(Profiler):
    def __init__(self, session: Any, program: Program) -> None:
        """Take a session whose profiler is on, and a program that runs it."""
        self._session = session
        self.own_program = program
        #: When each recording began and ended, in microseconds on the profiler's clock.
        self._windows_us: list[tuple[float, float]] = []

    def record(self, calls: Call) -> None:
        start_us = self._now_us()
        calls()
        self._windows_us.append((start_us, self._now_us()))

    def _now_us(self) -> float:
        return float(time.time_ns() - self._session.get_profiling_start_time_ns()) / 1000

    def finish(self) -> tuple[list[list[Kernel]], bytes]:
        file = Path(self._session.end_profiling())
        events = json.loads(file.read_bytes())
        file.unlink()
        if len(events) >= _MOST_EVENTS:
            raise RuntimeError("ONNX Runtime's profiler ran out of room; lower new_tokens")
        recordings = [
            [event for event in events if start_us <= event["ts"] + 1 and event["ts"] <= end_us]
            for start_us, end_us in self._windows_us
        ]
        return [list(_kernels_in(one)) for one in recordings], json.dumps(recordings[-1]).encode()


def _kernels_in(events: list[dict[str, Any]]) -> Iterator[Kernel]:
    for event in kernels_among(events):
        name = event["args"]["op_name"]
        if name in _CONTROL_FLOW:
            continue
        kind = kind_of(name)
        if kind == MATMUL and not layers_in(event["args"]):  # a product of two activations
            kind = ATTENTION
        start_ms = event["ts"] / 1000
        end_ms = start_ms + event["dur"] / 1000
        yield Kernel(name, kind, start_ms, end_ms, name in ATTENTION_WITH_WEIGHTS)

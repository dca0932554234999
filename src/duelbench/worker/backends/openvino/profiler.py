"""OpenVINO's counters, which hold each kernel's mean time over all inferences so far."""

import re
from typing import Any

from duelbench.core.profiles import ATTENTION, ELEMENTWISE
from duelbench.worker.backend import Call, Profiler
from duelbench.worker.batched import Batched
from duelbench.worker.profiling.events import Event, Kernel, chrome_trace_of
from duelbench.worker.profiling.kinds import kind_of

#: A kernel that OpenVINO has generated, either for attention or for a chain of elementwise steps.
_GENERATED = "Subgraph"
#: Among the names of the nodes that such a kernel replaces, this is one of attention's.
_PART_OF_ATTENTION = re.compile("(matmul|softmax|scaled_?dot)[^/,]*(,|$)", re.IGNORECASE)


class OpenVinoProfiler(Profiler):
    def __init__(self, compiled: Any, program: Batched) -> None:
        """Take a model that was compiled with its counters on, and a program that runs it."""
        self.own_program = program
        self._counters = compiled.create_infer_request()  # all requests of a stream share them
        self._steps = {
            step.get_friendly_name(): _name_and_kind_of(step.get_rt_info())
            for step in compiled.get_runtime_model().get_ordered_ops()
        }
        self._recordings: list[list[Kernel]] = []
        self._inferences = 0
        run = program.run

        def counted_run(placed: Any) -> Any:
            self._inferences += 1
            return run(placed)

        program.run = counted_run  # type: ignore[method-assign]

    def record(self, calls: Call) -> None:
        """Lay the kernels end to end, since the counters do not say when each one began."""
        before_ms, earlier_inferences = self._totals_ms(), self._inferences
        calls()
        after_ms, inferences = self._totals_ms(), self._inferences - earlier_inferences
        kernels = []
        start_ms = 0.0
        for node in [*after_ms] * inferences:
            end_ms = start_ms + max(after_ms[node] - before_ms.get(node, 0), 0) / inferences
            kernels.append(Kernel(*self._steps[node], start_ms, end_ms))
            start_ms = end_ms
        self._recordings.append(kernels)

    def _totals_ms(self) -> dict[str, float]:
        """Return the time that each kernel has taken so far, in the order in which they run."""
        return {
            counter.node_name: counter.real_time.total_seconds() * 1000 * self._inferences
            for counter in self._counters.get_profiling_info()
            if counter.real_time
        }

    def finish(self) -> tuple[list[list[Kernel]], bytes]:
        last = self._recordings[-1]
        events = [Event(one.name, "OpenVINO", one.start_ms, one.end_ms) for one in last]
        return self._recordings, chrome_trace_of(events)


def _name_and_kind_of(record: Any) -> tuple[str, str]:
    name = record["layerType"].astype(str)
    if name == "MatMul":  # a product with weights is a FullyConnected
        return name, ATTENTION
    if name == _GENERATED:
        replaced = record["originalLayersNames"].astype(str)
        return name, ATTENTION if _PART_OF_ATTENTION.search(replaced) else ELEMENTWISE
    return name, kind_of(name)

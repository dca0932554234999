"""TensorFlow's profiler: op by op, in a graph, and under XLA.

In a graph it leaves out the ops that TensorFlow has found to take only a few microseconds, whatever
``host_tracer_level`` says. Their time so counts as outside kernels.
"""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compiler.xla.service import hlo_pb2
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from duelbench.core.profiles import ATTENTION
from duelbench.worker.backend import Call, Profiler
from duelbench.worker.profiling import xla
from duelbench.worker.profiling.events import Event, Kernel, chrome_trace_of
from duelbench.worker.profiling.kinds import kind_of

_HOST_PLANE = "/host:CPU"
_PLANE_OF_COMPILED_CODE = "/host:metadata"
#: An op of a graph is named by its scope and its type: ``model/layer/attention/MatMul:MatMul``.
_IN_A_GRAPH = re.compile(r"([^: ]+):(\w+)")
#: An eager op has an event of the first name, and within it one of the second for its kernel.
_EAGER_OP = "EagerLocalExecute: "
_EAGER_KERNEL = "KernelAndDeviceFunc::Run"
#: These only run other ops.
_CALLERS = re.compile(
    "__inference|__forward|.*PartitionedCall|(Stateless)?(While|If|Case)$|_?Xla(Run|Launch|Compile)"
)
#: These multiply by weights in a linear layer, and two activations in attention.
_BATCHED_PRODUCTS = re.compile("BatchMatMul|Einsum")
_ATTENTION_SCOPE = re.compile("attention|attn", re.IGNORECASE)
_LINEAR_SCOPE = re.compile(r"/(\w*(dense|query|key|value|output|proj|_lin)\w*|[qkvo])/")
_PS_IN_A_MS = 1e9
_NS_IN_A_MS = 1e6


def planes_of(calls: Call, scratch: str) -> Any:
    """Run the calls under the profiler, and return all that it has seen on the host."""
    options = tf.profiler.experimental.ProfilerOptions(device_tracer_level=0)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        with tf.profiler.experimental.Profile(folder, options):
            calls()
        (file,) = Path(folder).rglob("*.xplane.pb")
        return xplane_pb2.XSpace.FromString(file.read_bytes()).planes


class TensorFlowProfiler(Profiler):
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._recordings: list[list[Kernel]] = []
        self._last_events: list[Event] = []
        self._opcodes: xla.Opcodes = {}

    def record(self, calls: Call) -> None:
        planes = planes_of(calls, self._scratch)
        by_name = {plane.name: plane for plane in planes}
        if not self._opcodes and _PLANE_OF_COMPILED_CODE in by_name:
            self._opcodes = _opcodes_in(by_name[_PLANE_OF_COMPILED_CODE])
        with_modules = list(_events_in(by_name[_HOST_PLANE]))
        self._last_events = [event for event, _ in with_modules]
        kernels = [*_kernels_among(self._last_events), *xla.kernels_of(with_modules, self._opcodes)]
        self._recordings.append(kernels)

    def finish(self) -> tuple[list[list[Kernel]], bytes]:
        return self._recordings, chrome_trace_of(self._last_events)


def _events_in(plane: Any) -> Iterator[tuple[Event, str | None]]:
    """Yield each thread's events that took any time, each with its XLA module if it has one."""
    names = {number: metadata.name for number, metadata in plane.event_metadata.items()}
    stat_names = {number: metadata.name for number, metadata in plane.stat_metadata.items()}
    for line in plane.lines:
        for event in line.events:
            if not event.duration_ps:
                continue
            start_ms = line.timestamp_ns / _NS_IN_A_MS + event.offset_ps / _PS_IN_A_MS
            end_ms = start_ms + event.duration_ps / _PS_IN_A_MS
            modules = (
                stat.str_value or stat_names[stat.ref_value]
                for stat in event.stats
                if stat_names[stat.metadata_id] == "hlo_module"
            )
            yield Event(names[event.metadata_id], line.name, start_ms, end_ms), next(modules, None)


def _kernels_among(events: list[Event]) -> Iterator[Kernel]:
    """Yield the kernels of TensorFlow's own ops, which are all those that XLA did not compile."""
    eager_ops: dict[str, str] = {}  # the one that each thread has begun, and whose kernel is next
    for event in sorted(events, key=lambda event: event.start_ms):
        if event.name.startswith(_EAGER_OP):
            eager_ops[event.thread] = event.name.removeprefix(_EAGER_OP)
        elif event.name == _EAGER_KERNEL and event.thread in eager_ops:
            yield from _kernel_of(event, eager_ops.pop(event.thread), scope=None)
        elif in_a_graph := _IN_A_GRAPH.fullmatch(event.name):
            yield from _kernel_of(event, in_a_graph[2], scope=in_a_graph[1])


def _kernel_of(event: Event, op: str, scope: str | None) -> Iterator[Kernel]:
    """Yield the op as a kernel, unless it only runs others. An eager op has no scope."""
    if _CALLERS.match(op):
        return
    kind, is_ambiguous = kind_of(op), False
    if _BATCHED_PRODUCTS.search(op):
        is_ambiguous = scope is None
        if scope and _ATTENTION_SCOPE.search(scope) and not _LINEAR_SCOPE.search(scope):
            kind = ATTENTION
    yield Kernel(op, kind, event.start_ms, event.end_ms, is_ambiguous)


def _opcodes_in(plane: Any) -> xla.Opcodes:
    """Read the compiled code of the XLA modules that ran."""
    opcodes = {}
    for metadata in plane.event_metadata.values():
        for stat in (stat for stat in metadata.stats if stat.bytes_value):
            module = hlo_pb2.HloProto.FromString(stat.bytes_value).hlo_module
            bodies = {body.id: body.instructions for body in module.computations}
            for step in (step for body in bodies.values() for step in body):
                held = bodies[step.called_computation_ids[0]] if step.opcode == "fusion" else [step]
                opcodes[xla.Instruction(module.name, step.name)] = set(map(_opcode_of, held))
    return opcodes


def _opcode_of(step: Any) -> str:
    return xla.BATCHED_DOT if step.dot_dimension_numbers.lhs_batch_dimensions else str(step.opcode)

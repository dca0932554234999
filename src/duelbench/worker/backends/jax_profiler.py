"""JAX's profiler, which shows XLA's kernels."""

import gzip
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import jax
from jax.extend.backend import get_backend

from duelbench.worker.backend import Call, Profiler
from duelbench.worker.profiling import xla
from duelbench.worker.profiling.events import Event, Kernel

#: In compiled code as text: a computation's name, and its lines.
_COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)", re.MULTILINE)
#: In such a line: the instruction's name, its opcode after its shape, and the rest.
_INSTRUCTION = re.compile(r"%(\S+) = .*?[\]})] ([a-z][\w-]*)\((.*)")
_FUSED_COMPUTATION = re.compile(r"calls=%([^\s,]+)")
_NS_IN_A_MS = 1e6


class JaxProfiler(Profiler):
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._opcodes = _opcodes_of_all_compiled_code()
        self._recordings: list[list[Kernel]] = []
        self._last_trace = b""

    def record(self, calls: Call) -> None:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        options.enable_hlo_proto = False
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            with jax.profiler.trace(folder, profiler_options=options):
                calls()
            (planes,) = Path(folder).rglob("*.xplane.pb")
            self._recordings.append(list(xla.kernels_of(_events_in(planes), self._opcodes)))
            (trace,) = Path(folder).rglob("*.trace.json.gz")
            self._last_trace = trace.read_bytes()

    def finish(self) -> tuple[list[list[Kernel]], bytes]:
        return self._recordings, gzip.decompress(self._last_trace)


def _events_in(file: Path) -> Iterator[tuple[Event, str | None]]:
    """Yield the events that took any time, each with its XLA module if it has one."""
    for plane in jax.profiler.ProfileData.from_file(str(file)).planes:
        for line in plane.lines:
            for event in (event for event in line.events if event.duration_ns):
                times_ms = event.start_ns / _NS_IN_A_MS, event.end_ns / _NS_IN_A_MS
                yield Event(event.name, line.name, *times_ms), dict(event.stats).get("hlo_module")


def _opcodes_of_all_compiled_code() -> xla.Opcodes:
    """Read what JAX has compiled. Op by op, modules share their names, and so their opcodes."""
    opcodes: dict[xla.Instruction, set[str]] = defaultdict(set)
    for executable in get_backend().live_executables():
        for module in executable.hlo_modules():
            for name, held in _instructions_in(module.to_string()):
                opcodes[xla.Instruction(module.name, name)] |= held
    return opcodes


def _instructions_in(code: str) -> Iterator[tuple[str, set[str]]]:
    """Yield each instruction's name, with its opcode or with those that it has fused."""
    bodies = {name: _INSTRUCTION.findall(lines) for name, lines in _COMPUTATION.findall(code)}
    for step in (step for body in bodies.values() for step in body):
        name, opcode, rest = step
        fused = _FUSED_COMPUTATION.search(rest) if opcode == "fusion" else None
        held = bodies[fused[1]] if fused else [step]
        yield name, {xla.BATCHED_DOT if "lhs_batch_dims" in rest else op for _, op, rest in held}

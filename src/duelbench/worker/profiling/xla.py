"""The kernels of a program that XLA has compiled, for TensorFlow and for JAX.

A trace names them ``ynn_fusion.4`` and the like. Only the compiled code says what each one holds.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from duelbench.core.profiles import ATTENTION, ELEMENTWISE, MATMUL, MOVEMENT, UNATTRIBUTED
from duelbench.worker.profiling.events import Event, Kernel
from duelbench.worker.profiling.kinds import kind_of

#: Stands for the opcode of a ``dot`` with batch axes, which multiplies two activations.
BATCHED_DOT = "batched-dot"
#: A kernel that goes on in other threads has an event of this name where it really ends.
_END = "end: "
#: These only run other kernels.
_CONTROL_FLOW = {"while", "call", "conditional"}
_NUMBER = re.compile(r"(\.\d+|\.clone)+$")


class Instruction(NamedTuple):
    """Names one step of a compiled program."""

    module: str
    name: str


#: For each instruction, its own opcode, or if it is a fusion, those of all that it holds.
Opcodes = Mapping[Instruction, set[str]]


def kernels_of(events: Iterable[tuple[Event, str | None]], opcodes: Opcodes) -> Iterator[Kernel]:
    """Yield XLA's kernels among the events. Each comes with its module, if it is of one."""
    running: dict[str, deque[tuple[Event, str]]] = defaultdict(deque)
    for event, module in sorted(events, key=lambda pair: pair[0].start_ms):
        if module:
            running[event.name].append((event, module))
        elif event.name.startswith(_END) and (begun := running[event.name.removeprefix(_END)]):
            first, module = begun.popleft()
            ended = first._replace(end_ms=max(first.end_ms, event.end_ms))
            yield from _kernel_of(ended, module, opcodes)
    for without_an_end in running.values():
        for event, module in without_an_end:
            yield from _kernel_of(event, module, opcodes)


def _kernel_of(event: Event, module: str, opcodes: Opcodes) -> Iterator[Kernel]:
    """Yield the event as a kernel, unless it only runs others."""
    name = _NUMBER.sub("", event.name)
    held = opcodes.get(Instruction(module, event.name), set())
    if name not in _CONTROL_FLOW and held.isdisjoint(_CONTROL_FLOW):
        blends = {"dot", BATCHED_DOT} <= held
        yield Kernel(name, _kind_of_kernel(held), event.start_ms, event.end_ms, blends)


def _kind_of_kernel(opcodes: set[str]) -> str:
    """Return the kind of the heaviest work in a kernel. Any other opcode works on elements."""
    if not opcodes or "custom-call" in opcodes:
        return UNATTRIBUTED
    kinds = {kind_of(opcode) for opcode in opcodes}
    if MATMUL in kinds:
        return MATMUL
    if BATCHED_DOT in opcodes:
        return ATTENTION
    return MOVEMENT if kinds == {MOVEMENT} else ELEMENTWISE

"""What a profiler has seen, in the same form for every engine."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple


class Kernel(NamedTuple):
    """One run of one operator. Kernels may run at once, but none is a part of another."""

    name: str
    kind: str
    start_ms: float
    end_ms: float
    #: It holds both linear layers and attention, or nothing tells which of the two it is.
    blends_attention: bool = False


class Event(NamedTuple):
    """One entry of an engine's trace, which need not be a kernel."""

    name: str
    thread: str
    start_ms: float
    end_ms: float


def chrome_trace_of(events: Sequence[Event]) -> bytes:
    """Return a trace in Chrome's format, for an engine that writes none itself."""
    thread_names = dict.fromkeys(event.thread for event in events)
    threads = {name: number for number, name in enumerate(thread_names, 1)}
    entries: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": name}}
        for name, number in threads.items()
    ]
    entries += [
        {
            "ph": "X",
            "name": event.name,
            "pid": 1,
            "tid": threads[event.thread],
            "ts": round(event.start_ms * 1000, 3),
            "dur": round((event.end_ms - event.start_ms) * 1000, 3),
        }
        for event in events
    ]
    return json.dumps({"traceEvents": entries}).encode()

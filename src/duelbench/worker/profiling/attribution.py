"""Share the time of some calls out among their kernels, so that no moment counts twice."""

from collections import defaultdict
from collections.abc import Sequence

from duelbench.worker.profiling.events import Kernel

#: An operator's name and its kind.
Named = tuple[str, str]


def time_by_operator(kernels: Sequence[Kernel]) -> dict[Named, float]:
    """Return each operator's part of the time during which any kernel ran, in ms.

    Kernels that run at once, as TensorFlow's do, share that time evenly.
    """
    starts = [(kernel.start_ms, False, place) for place, kernel in enumerate(kernels)]
    ends = [(kernel.end_ms, True, place) for place, kernel in enumerate(kernels)]
    times_ms: dict[Named, float] = defaultdict(float)
    running: dict[int, Kernel] = {}
    last_ms = 0.0
    for now_ms, is_end, place in sorted(starts + ends):
        for kernel in running.values():
            times_ms[kernel.name, kernel.kind] += (now_ms - last_ms) / len(running)
        last_ms = now_ms
        if is_end:
            del running[place]
        else:
            running[place] = kernels[place]
    return times_ms


def outside_ms(kernels_ms: float, profiled_ms: float, unprofiled_ms: float) -> float:
    """Return the time of a call outside its kernels, without what the profiler itself added.

    A profiler does its work between kernels. So what it added is taken from the gaps between them,
    as far as those reach.
    """
    gaps_ms = max(profiled_ms - kernels_ms, 0)
    added_ms = max(profiled_ms - unprofiled_ms, 0)
    return max(gaps_ms - added_ms, 0)

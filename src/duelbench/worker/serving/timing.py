"""The clock: how a worker times a program's calls."""

from time import perf_counter, sleep

from duelbench.protocol.replies import Timed
from duelbench.worker.backend import Backend, Call, Program
from duelbench.worker.process import cores


def clock(call: Call, backend: Backend) -> tuple[float, float]:
    """Return when the call began, in seconds, and the milliseconds until the device was done."""
    synchronize = backend.synchronize  # looked up before the clock starts
    started_s = perf_counter()
    call()
    synchronize()
    return started_s, round((perf_counter() - started_s) * 1000, 6)


def latency_ms(call: Call, backend: Backend) -> float:
    return clock(call, backend)[1]


def sleep_until(time_s: float) -> None:
    """Return once ``time.perf_counter`` has got to this reading."""
    while (left_s := time_s - perf_counter()) > 0:
        sleep(left_s)


def turn(program: Program, backend: Backend, passes: int, lead_in: int, core: int | None) -> Timed:
    """Time ``passes`` passes over the program's batches. Each batch has a time of its own.

    ``lead_in`` passes come first, and only warm the caches. The turn begins on ``core``.
    """
    calls = program.timed_calls()
    has_several_batches = len(calls) > 1
    # A move lands on the core of a helper thread, which costs the next call about 6 ms. So move
    # only if that call is not timed, or if there is no helper thread.
    if lead_in or has_several_batches or backend.job.threads == 1:
        cores.move_to(core)
    first_tokens = program.first_token_calls()
    if has_several_batches:  # a pass may be too long for a lead-in, and its first call still short
        clock((first_tokens or calls)[-1], backend)  # one token warms all that many would
    for _ in range(lead_in):
        clock(program.call, backend)
    readings = [clock(call, backend) for _ in range(passes) for call in calls]
    first_token_ms = [latency_ms(call, backend) for _ in range(passes) for call in first_tokens]
    return {
        "started_s": [started_s for started_s, _ in readings],
        "latency_ms": [elapsed_ms for _, elapsed_ms in readings],
        "first_token_ms": first_token_ms,
        "core": cores.current(),
    }

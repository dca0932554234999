"""How near a cell is to the most that its machine can do, and what holds it back."""

from typing import Any

from duelbench.core.profiles import ATTENTION, MATMUL, Profile

# The values of the tag ``bound_by``.
ARITHMETIC = "arithmetic"
MEMORY = "memory"
OVERHEAD = "overhead"
#: With less than this share of its time in products and attention, a cell is bound by overhead.
_LEAST_SHARE_IN_PRODUCTS = 0.5
#: So is one whose products take this many times as long as they need: they are then too small.
_MOST_TIME_OVER_LEAST = 10


def readings_of(
    profile: Profile,
    *,
    flops: float,
    read_bytes: float,
    peak_gflops: float,
    bandwidth_gb_per_s: float,
) -> dict[str, Any]:
    """Return a profiled cell's readings, given the arithmetic of a call and the weights it reads.

    No call can be quicker than its arithmetic at the peak, or than reading its weights.
    """
    call_ms = profile.timed_ms
    arithmetic_ms = flops / peak_gflops / 1e6
    reading_ms = read_bytes / bandwidth_gb_per_s / 1e6
    least_ms = max(arithmetic_ms, reading_ms)

    products_ms = profile.ms_in(MATMUL, ATTENTION)
    has_few_products = products_ms < _LEAST_SHARE_IN_PRODUCTS * profile.total_ms
    if has_few_products or products_ms > _MOST_TIME_OVER_LEAST * least_ms:
        bound_by = OVERHEAD
    else:
        bound_by = MEMORY if reading_ms > arithmetic_ms else ARITHMETIC
    return {
        "gflop_per_call": flops / 1e9,
        "gflops": flops / call_ms / 1e6,
        "peak_gflops": peak_gflops,
        "peak_share": arithmetic_ms / call_ms,
        "bandwidth_gb_per_s": bandwidth_gb_per_s,
        "most_speedup": call_ms / least_ms,
        "bound_by": bound_by,
    }

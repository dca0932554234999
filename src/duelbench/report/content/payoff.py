"""After how many calls tracing or compiling has paid for itself."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from duelbench.core.declare import params_under
from duelbench.core.keys import SETUP_KEYS
from duelbench.core.results import Result
from duelbench.report.content import digits, wording
from duelbench.stats.intervals import EXACTLY_ONE, quotient_of
from duelbench.stats.verdicts import FASTER, SLOWER, verdict

_COMPILING_MODES = ("graph", "torchscript", "compile", "xla", "xla_auto", "jit")
#: The values of ``accelerator`` to compare with, of which the first that ran is used.
_PLAIN_ACCELERATORS = ("none", "eager")
_REST_OF_SETUP = tuple(key for key in SETUP_KEYS if key.param not in ("accelerator", "mode"))
#: The values of the tag ``compile_cache`` where earlier work made compiling quicker.
_WARM_CACHES = ("warm", "partly warm")


@dataclass(frozen=True, kw_only=True)
class Payoff:
    against: str  # the label of the plain setup
    extra_s: float  # what compiling costs, once
    had_warm_cache: bool
    calls: str  # a number, "never" or "unclear"


def payoff_of(result: Result, others: Iterable[Result]) -> Payoff | None:
    """Return a compiled cell's payoff against the same setup without the accelerator.

    It is None for a cell that does not compile, and where one of the two was not measured.
    """
    if result.status != "ok" or result.params["mode"] not in _COMPILING_MODES:
        return None
    plain = _plain_cell_for(result, others)
    if plain is None:
        return None
    extra_s = max(_one_off_s(result) - _one_off_s(plain), 0)
    return Payoff(
        against=plain.label,
        extra_s=extra_s,
        had_warm_cache=result.facts.get("compile_cache") in _WARM_CACHES,
        calls=_calls_to_pay(extra_s, result, plain),
    )


def _plain_cell_for(result: Result, others: Iterable[Result]) -> Result | None:
    rest_of_setup = params_under(_REST_OF_SETUP, result.params)
    plain_cells = [
        other
        for other in others
        if other is not result
        and other.status == "ok"
        and other.params["accelerator"] in _PLAIN_ACCELERATORS
        and other.workload_id == result.workload_id
        and params_under(_REST_OF_SETUP, other.params) == rest_of_setup
    ]
    return min(
        plain_cells,
        key=lambda plain: _PLAIN_ACCELERATORS.index(plain.params["accelerator"]),
        default=None,
    )


def _one_off_s(result: Result) -> float:
    """Return ``prepare_s`` less its first calls, which are work done and no cost of compiling."""
    calls_s = int(result.facts.get("prepare_calls", 1)) * result.timed.latency_median_ms / 1000
    return max((result.prepare_s or 0) - calls_s, 0)


def _calls_to_pay(extra_s: float, compiled: Result, plain: Result) -> str:
    # Only each cell's speed-up over the baseline is stored, so the two are compared through that.
    of_compiled, of_plain = (
        EXACTLY_ONE if wording.is_baseline(result) else result.speedup
        for result in (compiled, plain)
    )
    if of_compiled is None or of_plain is None:
        return "unclear"
    speedup = quotient_of(of_compiled, of_plain)
    if verdict(speedup, margin=0) == SLOWER:  # however slightly, it then saves nothing
        return "never"
    if verdict(speedup, compiled.margin) != FASTER:
        return "unclear"
    saved_s = plain.timed.latency_median_ms / 1000 * (1 - of_plain.value / of_compiled.value)
    calls = max(math.ceil(extra_s / saved_s), 1)
    return str(calls) if calls < 100 else digits.significant(calls, 2)

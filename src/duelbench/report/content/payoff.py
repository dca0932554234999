"""After how many calls tracing or compiling has paid for itself."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from duelbench.core.declare import params_under
from duelbench.core.keys import SETUP_KEYS
from duelbench.core.results import Result
from duelbench.report.content import digits

_COMPILING = ("graph", "torchscript", "compile", "xla", "xla_auto", "jit")
_REST_OF_SETUP = tuple(key for key in SETUP_KEYS if key.param not in ("accelerator", "mode"))


@dataclass(frozen=True)
class Payoff:
    against: str
    extra_s: float
    calls: str  # a number, "never" or "unclear"


def _one_off_s(result: Result) -> float:
    """``prepare_s`` includes the first calls, which are work done and not a cost of compiling."""
    calls_s = int(result.facts.get("prepare_calls", 1)) * result.timed.latency_median_ms / 1000
    return max((result.prepare_s or 0) - calls_s, 0)


def payoff_of(result: Result, rivals: Iterable[Result]) -> Payoff | None:
    """Against the same setup without the accelerator; None where that was not measured."""
    if result.status != "ok" or result.params["mode"] not in _COMPILING:
        return None
    rest = params_under(_REST_OF_SETUP, result.params)
    plain_ones = [
        rival
        for rival in rivals
        if rival is not result
        and rival.status == "ok"
        and rival.params["accelerator"] in ("none", "eager")
        and rival.workload_id == result.workload_id
        and params_under(_REST_OF_SETUP, rival.params) == rest
    ]
    if not plain_ones:
        return None
    plain = min(plain_ones, key=lambda rival: rival.params["accelerator"] != "none")
    extra_s = max(_one_off_s(result) - _one_off_s(plain), 0)
    return Payoff(plain.label, extra_s, _calls(result, plain, extra_s))


def _calls(result: Result, plain: Result, extra_s: float) -> str:
    ours, theirs = _bounds(result), _bounds(plain)
    if ours is None or theirs is None:
        return "unclear"
    if ours[2] < theirs[0]:
        return "never"
    if ours[0] <= theirs[2] * (1 + result.margin):
        return "unclear"
    saved_s = plain.timed.latency_median_ms / 1000 * (1 - theirs[1] / ours[1])
    calls = max(math.ceil(extra_s / saved_s), 1)
    return str(calls) if calls < 100 else digits.significant(calls, 2)


def _bounds(result: Result) -> tuple[float, float, float] | None:
    if result.verdict == "baseline":
        return 1, 1, 1
    estimate = result.speedup
    if estimate is None or estimate.low is None or estimate.high is None:
        return None
    return estimate.low, estimate.value, estimate.high

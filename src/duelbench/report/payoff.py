"""After how many calls tracing or compiling has paid for itself."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from duelbench.report import digits
from duelbench.report.sections import speedup_of
from duelbench.results import Record

_COMPILING = ("graph", "torchscript", "compile", "xla")
_REST_OF_SETUP = (
    "framework", "device", "device.index", "dtype", "threads", "autograd", "python", "replica",
)  # fmt: skip


@dataclass(frozen=True)
class Payoff:
    against: str
    extra_s: float
    calls: str  # a number, "never" or "unsure"


def _one_off_s(record: Record) -> float:
    """``prepare_s`` includes the first calls, which are work done and not a cost of compiling."""
    calls_s = int(record.tags.get("prepare_calls", 1)) * record.metrics["latency_median_ms"] / 1000
    return max(record.metrics["prepare_s"] - calls_s, 0)


def payoff_of(record: Record, rivals: Iterable[Record]) -> Payoff | None:
    """Against the same setup without the accelerator; None where that was not measured."""
    if record.status != "ok" or record.params["mode"] not in _COMPILING:
        return None
    plain_ones = [
        rival
        for rival in rivals
        if rival is not record
        and rival.status == "ok"
        and rival.params["accelerator"] in ("none", "eager")
        and all(rival.params[key] == record.params[key] for key in _REST_OF_SETUP)
    ]
    if not plain_ones:
        return None
    plain = min(plain_ones, key=lambda rival: rival.params["accelerator"] != "none")
    extra_s = max(_one_off_s(record) - _one_off_s(plain), 0)
    return Payoff(plain.label, extra_s, _calls(record, plain, extra_s))


def _calls(record: Record, plain: Record, extra_s: float) -> str:
    ours, theirs = _bounds(record), _bounds(plain)
    if ours is None or theirs is None:
        return "unsure"
    if ours[2] < theirs[0]:
        return "never"
    if ours[0] <= theirs[2] * (1 + float(record.params["measure.margin"])):
        return "unsure"
    saved_s = plain.metrics["latency_median_ms"] / 1000 * (1 - theirs[1] / ours[1])
    calls = max(math.ceil(extra_s / saved_s), 1)
    return str(calls) if calls < 100 else digits.significant(calls, 2)


def _bounds(record: Record) -> tuple[float, float, float] | None:
    if record.tags["verdict"] == "baseline":
        return 1, 1, 1
    estimate = speedup_of(record)
    if estimate is None or estimate.low is None or estimate.high is None:
        return None
    return estimate.low, estimate.value, estimate.high

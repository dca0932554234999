"""What ``tune --goal capacity`` has found of one setup, as ``decision.json`` holds it."""

import math
from dataclasses import dataclass

from duelbench.core.json_fields import JsonFields

#: After a rate has missed the limit under real load, no more than this share of it is promised.
_SHARE_OF_A_MISSED_RATE = 0.9
_DIGITS_OF_A_RATE = 3


@dataclass(frozen=True, kw_only=True)
class Load(JsonFields):
    """One run of a setup under real load."""

    rate_per_s: float
    requests: int
    is_overloaded: bool = False
    # These are None if it was overloaded, or had too few requests.
    p99_ms: float | None = None
    p99_low_ms: float | None = None
    p99_high_ms: float | None = None
    #: Other programs used the processor meanwhile.
    was_disturbed: bool = False
    run_id: str = ""


@dataclass(frozen=True, kw_only=True)
class Capacity(JsonFields):
    """The rates that one machine holds with a setup, by a replay of its latest measured times."""

    max_p99_ms: float
    #: Nearly all replayed runs hold the first of these, half the second, and few the third.
    low_per_s: float
    middle_per_s: float
    high_per_s: float
    #: The middle as it was when the finalists took turns, by which they are compared.
    compared_per_s: float
    #: The p99 of a request that does not have to wait.
    alone_p99_ms: float
    #: How many requests it takes to measure a p99 at the low end.
    requests_for_p99: int
    #: Pairs of a rate and the p99 in ms that is typical at it.
    curve: tuple[tuple[float, ...], ...] = ()
    #: Its runs under real load, the latest last.
    loads: tuple[Load, ...] = ()

    @property
    def is_too_slow(self) -> bool:
        """Whether it misses the limit however few requests it gets."""
        return self.alone_p99_ms > self.max_p99_ms

    @property
    def confirming_load(self) -> Load | None:
        """The run with the highest rate that met the limit, if any did."""
        held = [load for load in self.loads if load.p99_ms and load.p99_ms <= self.max_p99_ms]
        return max(held, key=lambda load: load.rate_per_s, default=None)

    @property
    def hoped_per_s(self) -> float:
        """The low end, as far as no run under real load speaks against it."""
        below_misses = [
            _SHARE_OF_A_MISSED_RATE * load.rate_per_s
            for load in self.loads
            if load.is_overloaded or (load.p99_ms or 0) > self.max_p99_ms
        ]
        return rounded_down(min([self.low_per_s, *below_misses]))

    @property
    def promised_per_s(self) -> float:
        """The rate to plan with. Once any rate has really been held, it is no higher than that."""
        held = self.confirming_load
        return min(self.hoped_per_s, held.rate_per_s) if held else self.hoped_per_s


def rounded_down(rate_per_s: float) -> float:
    """Return a rate with no more digits than are printed."""
    if rate_per_s <= 0:
        return 0
    decimals = _DIGITS_OF_A_RATE - 1 - math.floor(math.log10(rate_per_s))
    return round(math.floor(rate_per_s * 10.0**decimals) / 10.0**decimals, decimals)

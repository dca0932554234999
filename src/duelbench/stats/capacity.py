"""The highest rate that one machine holds within a limit on the p99, from measured times."""

import functools
from collections.abc import Sequence

import numpy as np

from duelbench.core.results import Estimate
from duelbench.stats.queues import Floats, Replay, saturation_per_s

#: However loose the limit, no machine is planned to be busier than this. A queue beyond it takes
#: very long to show its worst, and a small slowdown overloads it.
MOST_UTILISATION = 0.9
#: The lower end of a bracket holds in all but this share of runs, and the upper end in this share.
_RISK = 0.05
_REQUESTS_OF_A_RUN = 2000
_REPEATS = 200
#: A search needs no bracket, and has many setups to replay.
_ROUGH_REPEATS = 20
_HALVINGS = 10
#: The shares of the saturation at which a curve has its points.
_POINTS_OF_A_CURVE = (0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, MOST_UTILISATION)


class CapacityModel:
    """Runs of a few thousand requests, whose times are drawn from those that were measured."""

    def __init__(self, busy_ms: Sequence[float], instances: int, repeats: int = _REPEATS) -> None:
        self._saturation_per_s = saturation_per_s(busy_ms, instances)
        self._replay = Replay(busy_ms, instances, requests=_REQUESTS_OF_A_RUN, repeats=repeats)

    def bracket_per_s(self, max_p99_ms: float) -> Estimate:
        """Return the rate that half of all runs hold, and those that nearly all and few do.

        A rate is 0 where requests are too slow even if none has to wait.
        """
        low, middle, high = np.quantile(self._highest_rates(max_p99_ms), [_RISK, 0.5, 1 - _RISK])
        return Estimate(float(middle), float(low), float(high))

    def _highest_rates(self, max_p99_ms: float) -> Floats:
        """Return each run's highest rate within the limit, by bisection."""
        too_high = MOST_UTILISATION * self._replay.saturations_per_s
        held = np.zeros_like(too_high)
        for _ in range(_HALVINGS):
            tried = (held + too_high) / 2
            holds = self._replay.p99s_ms(tried) <= max_p99_ms
            held = np.where(holds, tried, held)
            too_high = np.where(holds, too_high, tried)
        return held

    def curve(self) -> list[tuple[float, float]]:
        """Return rising rates, each with the p99 in ms that a run at it typically has."""
        rates_per_s = [share * self._saturation_per_s for share in _POINTS_OF_A_CURVE]
        return [(rate, float(np.median(self._replay.p99s_ms(rate)))) for rate in rates_per_s]


@functools.cache
def rough_capacity_per_s(rows_ms: tuple[float, ...], instances: int, max_p99_ms: float) -> float:
    """Return about the highest rate within the limit, given the times of a few typical rows."""
    in_any_order_ms = np.random.default_rng(0).permutation(np.resize(rows_ms, _REQUESTS_OF_A_RUN))
    model = CapacityModel(in_any_order_ms.tolist(), instances, _ROUGH_REPEATS)
    return model.bracket_per_s(max_p99_ms).value

"""Requests at a rate: when they arrive, and how cells take turns at them. No processes, no clock.

All cells get one schedule of arrivals. A cell's clock on that schedule stands still between its
turns, so each turn begins with the queue that the last one left, and none is flattered by starting
empty.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from duelbench.core.keys import Measure
from duelbench.core.results import Sample
from duelbench.measure.turns import orders
from duelbench.stats.intervals import FEWEST_FOR_MEDIAN
from duelbench.stats.queues import utilisation_of

#: ``measure.max_seconds`` gives no more requests than this. Their p99 is precise long before.
_MOST_REQUESTS = 100_000
#: The requests of a turn arrive within about this time.
_TURN_S = 2
#: Instances that wait for a turn to begin do not compete for memory. So a turn has this many
#: requests for each, of which few are at its edges.
_FEWEST_IN_A_TURN_FOR_EACH_INSTANCE = 10
#: A cell that falls behind gets this many times a turn's length, and catches up in later turns.
_MOST_OVERRUN = 3
#: A cell is dropped once it has been this far overloaded, in each of so many turns in a row.
_PLAINLY_OVERLOADED = 1.25
_TURNS_TO_BE_SURE = 3

#: Serves some requests. It is given their numbers, the time on the schedule at which to go on,
#: when each instance is free again, and the most seconds to take. It returns a sample for each of
#: the first so many requests, in their order.
Server = Callable[[range, float, Sequence[float], float], list[Sample]]


def request_count(rate_per_s: float, measure: Measure) -> int:
    """Return how many requests each cell gets in one set of processes."""
    by_time = min(math.ceil(rate_per_s * measure.max_seconds), _MOST_REQUESTS)
    return measure.samples or max(by_time, FEWEST_FOR_MEDIAN)


def arrivals_of(rate_per_s: float, count: int, seed: int, process: int) -> list[float]:
    """Draw the times of independent arrivals, in seconds. Each set of processes gets others."""
    gaps_s = np.random.default_rng([seed, process]).exponential(1 / rate_per_s, count)
    return list(gaps_s.cumsum().tolist())


@dataclass
class Queue:
    """One cell under the rate: how to have it serve requests, and what it has served so far."""

    serve: Server
    rate_per_s: float
    arrivals_s: Sequence[float]
    instances: int
    #: One for each request that it has answered, in their order.
    samples: list[Sample] = field(default_factory=list)
    _overloaded_turns_in_a_row: int = 0
    _free_at_s: dict[int, float] = field(default_factory=dict)  # by the instance

    def take_turn(self, turn: int, stop: int, most_s: float) -> None:
        """Serve the requests before number ``stop``, as far as ``most_s`` allows."""
        requests = range(len(self.samples), stop)
        free_at_s = [self._free_at_s.get(instance, 0) for instance in range(self.instances)]
        from_s = max(self.arrivals_s[requests.start], min(free_at_s))
        served = self.serve(requests, from_s, free_at_s, most_s)
        for request, sample in zip(requests, served, strict=False):
            self._free_at_s[sample.instance] = self.arrivals_s[request] + sample.response_ms / 1000
            self.samples.append(sample._replace(turn=turn))
        if self._utilisation_of(served) > _PLAINLY_OVERLOADED:
            self._overloaded_turns_in_a_row += 1
        else:
            self._overloaded_turns_in_a_row = 0

    @property
    def goes_on(self) -> bool:
        """Whether it has requests left, and might still keep up with them."""
        is_hopeless = (
            self._overloaded_turns_in_a_row >= _TURNS_TO_BE_SURE
            and self._utilisation_of(self.samples) > _PLAINLY_OVERLOADED
        )
        return len(self.samples) < len(self.arrivals_s) and not is_hopeless

    def _utilisation_of(self, samples: Sequence[Sample]) -> float:
        return utilisation_of([one.busy_ms for one in samples], self.rate_per_s, self.instances)


def race(queues: Sequence[Queue]) -> None:
    """Let the cells take turns, until each has answered every request or is plainly overloaded."""
    count, rate_per_s = len(queues[0].arrivals_s), queues[0].rate_per_s
    size = _requests_in_a_turn(count, rate_per_s, max(queue.instances for queue in queues))
    for turn, order in enumerate(orders(len(queues))):
        going_on = [queues[index] for index in order if queues[index].goes_on]
        if not going_on:
            return
        stop = min((turn + 1) * size, count)
        for queue in going_on:
            queue.take_turn(turn, stop, most_s=_MOST_OVERRUN * max(size / rate_per_s, _TURN_S))


def _requests_in_a_turn(count: int, rate_per_s: float, instances: int) -> int:
    """Return the size of a turn. A short race has shorter ones, so that it has an interval."""
    wanted = max(_TURN_S * rate_per_s, _FEWEST_IN_A_TURN_FOR_EACH_INSTANCE * instances)
    return max(int(min(wanted, count / FEWEST_FOR_MEDIAN)), 1)

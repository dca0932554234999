"""A simulated queue: requests arrive at random, and the first instance that is free takes each.

Measured times are replayed through it, to learn what other arrivals would have made of them.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from duelbench.stats.offsets import ALLOWANCE

Floats = NDArray[np.float64]


def responses_ms(arrivals_ms: Floats, busy_ms: Floats, instances: int) -> Floats:
    """Return each request's time from its arrival to its answer.

    The arrays have a row for each request, and a column for each of many queues that begin empty.
    """
    queues = np.arange(arrivals_ms.shape[1])
    free_at_ms = np.zeros((len(queues), instances))
    answered_at_ms = np.empty_like(arrivals_ms)
    for request, (arrived, busy) in enumerate(zip(arrivals_ms, busy_ms, strict=True)):
        first_free = free_at_ms.argmin(axis=1)
        answered_at_ms[request] = np.maximum(arrived, free_at_ms[queues, first_free]) + busy
        free_at_ms[queues, first_free] = answered_at_ms[request]
    return answered_at_ms - arrivals_ms


def utilisation_of(busy_ms: Sequence[float], rate_per_s: float, instances: int) -> float:
    """Return the share of the instances' time that a rate takes. From 1 on, the queue grows."""
    return rate_per_s / saturation_per_s(busy_ms, instances)


def saturation_per_s(busy_ms: Sequence[float], instances: int) -> float:
    """Return how many requests the instances answer in a second if they are never idle."""
    return instances * 1000 / float(np.mean(busy_ms))


class Replay:
    """Many made-up repeats of a measurement, each with its own arrivals and its own draw of times.

    A machine is slow for a while and then quick again, so times are drawn in blocks of neighbours.
    Each repeat also stands for other processes, whose speed differs by up to ``ALLOWANCE``.
    """

    def __init__(
        self, busy_ms: Sequence[float], instances: int, *, requests: int, repeats: int
    ) -> None:
        """``busy_ms`` is how long each measured request kept its instance busy, in their order."""
        generator = np.random.default_rng(0)  # so that the same samples give the same figures
        self._instances = instances
        self._arrivals_at_one_per_ms = generator.exponential(size=(requests, repeats)).cumsum(0)

        measured_ms = np.asarray(busy_ms)
        block = math.ceil(math.sqrt(len(measured_ms)))
        starts = generator.integers(len(measured_ms), size=(math.ceil(requests / block), repeats))
        places = starts.repeat(block, axis=0)[:requests] + (np.arange(requests) % block)[:, None]
        # The allowance covers 95% of all processes, which is two standard deviations.
        offsets = np.exp(generator.normal(0, ALLOWANCE / 2, repeats))
        self._busy_ms = measured_ms[places % len(measured_ms)] * offsets

    @property
    def saturations_per_s(self) -> Floats:
        """For each repeat, the rate from which its queue would grow without end."""
        return np.asarray(self._instances * 1000 / self._busy_ms.mean(axis=0))

    def p99s_ms(self, rates_per_s: float | Floats) -> Floats:
        """Return each repeat's p99, at one rate for all or at a rate for each."""
        arrivals_ms = self._arrivals_at_one_per_ms * 1000 / rates_per_s
        responses = responses_ms(arrivals_ms, self._busy_ms, self._instances)
        return np.asarray(np.percentile(responses, 99, axis=0))

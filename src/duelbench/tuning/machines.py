"""From a finalist's capacity to the machines that a rate needs, and what they cost."""

import math
from dataclasses import replace

from duelbench.core.capacity import Capacity
from duelbench.core.decision import Candidate, Wishes

_SECONDS_IN_AN_HOUR = 3600


def with_capacity(candidate: Candidate, capacity: Capacity, wishes: Wishes) -> Candidate:
    """Return the candidate with its capacity, and with the cost of serving in place of another.

    If each request goes to a machine at random, each machine's arrivals are random too, at an even
    share of the rate. So what one machine holds counts for all.
    """
    promised_per_s = capacity.promised_per_s
    candidate = replace(
        candidate,
        capacity=capacity,
        capacity_per_s=promised_per_s,
        cost_per_million=None,
        cost_per_million_low=None,
        cost_per_million_high=None,
        hours_per_million=None,
    )
    if not promised_per_s:
        return candidate
    if wishes.rate_per_s:
        candidate = replace(
            candidate,
            wanted_per_s=wishes.rate_per_s,
            machines=math.ceil(wishes.rate_per_s / promised_per_s),
            fewest_machines=math.ceil(wishes.rate_per_s / capacity.high_per_s),
        )
    if wishes.price_per_hour is None:
        return candidate
    cost_per_hour = wishes.price_per_hour * (candidate.machines or 1)
    items_per_hour = (wishes.rate_per_s or promised_per_s) * candidate.batch * _SECONDS_IN_AN_HOUR
    return replace(
        candidate,
        cost_per_hour=cost_per_hour,
        cost_per_million=cost_per_hour / items_per_hour * 10**6,
    )

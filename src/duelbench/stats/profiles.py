"""What two profiles show of the difference between their cells, and no more than they support."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from duelbench.core.profiles import ATTENTION, KINDS, MATMUL, MOST_OPERATORS, Profile
from duelbench.stats import intervals
from duelbench.stats.offsets import ALLOWANCE

#: A kind or an operator that makes up less than this share of the difference is not named.
_LEAST_SHARE = 0.1
#: The profiles' difference has to be within this factor of the one that was timed.
_MOST_DISAGREEMENT = 1.6
#: An operator has grown if it did so by this many standard errors.
_STANDARD_ERRORS = 2.5


class Part(NamedTuple):
    """One kind, or two that cannot be told apart, and how much longer the slower cell takes."""

    kinds: tuple[str, ...]
    extra_ms: float  # below 0 where it is the quicker one


@dataclass(frozen=True)
class Difference:
    extra_ms: float  # of the slower cell's whole call
    timed_extra_ms: float  # the same as the timing found it
    #: Those that stand out from the noise, from the largest ``extra_ms`` down.
    parts: Sequence[Part]


class Growth(NamedTuple):
    """One operator's time in a call, on the old side and on the new."""

    name: str
    old_ms: float
    new_ms: float


def difference_of(slower: Profile, faster: Profile, speedup: float) -> Difference | None:
    """Return where the slower cell spends its extra time, or None if noise hides that.

    ``speedup`` is the faster one's, as it was timed. Profiles that disagree with it say nothing.
    """
    if not (slower.adds_up and faster.adds_up):
        return None
    extra_ms = slower.total_ms - faster.total_ms
    timed_extra_ms = slower.timed_ms * (1 - 1 / speedup)
    if not timed_extra_ms / _MOST_DISAGREEMENT < extra_ms < timed_extra_ms * _MOST_DISAGREEMENT:
        return None
    parts = []
    for kinds in _kinds_that_compare(slower, faster):
        part = Part(kinds, slower.ms_in(*kinds) - faster.ms_in(*kinds))
        least_ms = max(_LEAST_SHARE * extra_ms, ALLOWANCE * slower.ms_in(*kinds))
        if abs(part.extra_ms) >= least_ms and _has_one_sign(slower, faster, kinds):
            parts.append(part)
    if not any(part.extra_ms > 0 for part in parts):
        return None
    return Difference(extra_ms, timed_extra_ms, sorted(parts, key=lambda part: -part.extra_ms))


def _kinds_that_compare(*profiles: Profile) -> list[tuple[str, ...]]:
    if any(profile.blends_attention for profile in profiles):
        others = [(kind,) for kind in KINDS if kind not in (MATMUL, ATTENTION)]
        return [(MATMUL, ATTENTION), *others]
    return [(kind,) for kind in KINDS]


def _has_one_sign(one: Profile, other: Profile, kinds: Sequence[str]) -> bool:
    """Return whether the 95% interval of their difference in these kinds leaves out 0."""
    pairs = zip(_rounds_of(one, kinds), _rounds_of(other, kinds), strict=False)
    differences = [one_ms - other_ms for one_ms, other_ms in pairs]
    _, low, high = intervals.median_of(differences)
    if low is not None and high is not None:
        return low > 0 or high < 0
    # Too few rounds for an interval that assumes nothing, so Student's has to do.
    variance = statistics.variance(differences) / len(differences)
    reach = intervals.students_reach(variance, len(differences) - 1)
    return abs(statistics.fmean(differences)) > reach


def _rounds_of(profile: Profile, kinds: Sequence[str]) -> list[float]:
    return [sum(times) for times in zip(*(profile.rounds_ms[kind] for kind in kinds), strict=True)]


def operators_that_grew(old: Profile, new: Profile) -> list[Growth]:
    """Return the operators that take clearly longer in the new profile, largest growth first."""
    before = {(operator.name, operator.kind): operator for operator in old.operators}
    # A profile lists only its longest operators, so one that it lacks may have been this long.
    unlisted_ms = old.operators[-1].median_ms if len(old.operators) >= MOST_OPERATORS else 0
    least_ms = _LEAST_SHARE * abs(new.total_ms - old.total_ms)
    grown = []
    for operator in new.operators:
        earlier = before.get((operator.name, operator.kind))
        old_ms, old_error_ms = (
            (earlier.median_ms, earlier.error_ms) if earlier else (0, unlisted_ms)
        )
        noise_ms = _STANDARD_ERRORS * math.hypot(old_error_ms, operator.error_ms)
        if operator.median_ms - old_ms > max(noise_ms, ALLOWANCE * old_ms, least_ms):
            grown.append(Growth(operator.name, old_ms, operator.median_ms))
    return sorted(grown, key=lambda growth: growth.old_ms - growth.new_ms)

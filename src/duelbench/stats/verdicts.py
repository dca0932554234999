"""The one rule for whether a cell is faster, for reports, ``tune``, the gate and stopping."""

from duelbench.core.results import Estimate
from duelbench.stats.limits import Fit, Limit

# The values of the tag ``verdict``.
FASTER = "faster"
SLOWER = "slower"
SAME = "same"
UNSURE = "unsure"
#: The verdict of the cell that the others are compared with.
IS_BASELINE = "baseline"

#: Setups that seem further apart than this factor probably differ, even without an interval.
WIDE_GAP = 1.5


def verdict(
    speedup: Estimate,
    margin: float,
    *,
    margin_on_value_alone: bool = False,
    trusts_wide_gap: bool = False,
) -> str:
    """Return ``FASTER``, ``SLOWER``, ``SAME`` or ``UNSURE`` for a speed-up.

    A cell is faster if the whole interval is above the margin, and the same if all of it is within
    the margin. The margin is a factor, so that swapping the two sides mirrors the verdict.

    Two arguments ask for less, for a caller that has to choose. With ``margin_on_value_alone``, the
    value must clear the margin, but the interval need only exclude 1. With ``trusts_wide_gap``, a
    speed-up without an interval counts if it clears both the margin and ``WIDE_GAP``.
    """
    not_faster = Limit.at_most(1 + margin)
    not_slower = Limit.at_least(1 / (1 + margin))

    def is_beyond(limit: Limit) -> bool:
        if limit.allows(speedup.value):
            return False
        if speedup.low is None or speedup.high is None:
            return trusts_wide_gap and max(speedup.value, 1 / speedup.value) > WIDE_GAP
        limit_on_interval = Limit(1, limit.is_upper) if margin_on_value_alone else limit
        return limit_on_interval.judge(speedup) is Fit.MISSES

    if is_beyond(not_faster):
        return FASTER
    if is_beyond(not_slower):
        return SLOWER
    if not_faster.judge(speedup) is Fit.FITS and not_slower.judge(speedup) is Fit.FITS:
        return SAME
    return UNSURE


def is_probably_faster(speedup: Estimate, margin: float) -> bool:
    """Return whether a speed-up whose verdict is ``UNSURE`` at least leans towards faster.

    It does if the gain is wide, or larger than the greatest loss that the interval allows.
    """
    if speedup.value <= 1 + margin:
        return False
    outweighs_greatest_loss = speedup.low is not None and speedup.value * speedup.low > 1
    return speedup.value > WIDE_GAP or outweighs_greatest_loss

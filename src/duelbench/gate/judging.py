"""Whether a change passes a gate's thresholds, and whether all of them do."""

import enum
from collections.abc import Collection, Sequence

from duelbench.core.results import Estimate
from duelbench.gate.regression import RULED_OUT, Change
from duelbench.gate.thresholds import Growth, Thresholds
from duelbench.stats.limits import Fit, Limit


class Judgement(enum.Enum):
    """What a gate says of one check, one cell or all cells. Its value is the exit code."""

    PASS = 0
    FAIL = 1
    CANNOT_TELL = 3


class Check(enum.Enum):
    """What a cell is judged on."""

    #: Its slowdown, or its status if it has none. It takes the place of ``STATUS``.
    TIME = enum.auto()
    STATUS = enum.auto()
    OUTPUTS = enum.auto()
    MEMORY = enum.auto()


_JUDGEMENT_BY_FIT = {
    Fit.FITS: Judgement.PASS,
    Fit.MISSES: Judgement.FAIL,
    Fit.UNDECIDED: Judgement.CANNOT_TELL,
}


def judge_all(
    changes: Sequence[Change], thresholds: Thresholds, is_whole: bool = True
) -> Judgement:
    """Judge a whole comparison.

    A gate that timed nothing, or saw only part of a sweep, has not shown that all is well.
    """
    judgements = [judge(change, thresholds) for change in changes]
    if not (is_whole and any(change.slowdown for change in changes)):
        judgements.append(Judgement.CANNOT_TELL)
    return _worst_of(judgements)


def judge(change: Change, thresholds: Thresholds) -> Judgement:
    """Judge one cell by the worst of its checks."""
    return _worst_of(checks_of(change, thresholds).values())


def _worst_of(judgements: Collection[Judgement]) -> Judgement:
    if Judgement.FAIL in judgements:
        return Judgement.FAIL
    return Judgement.CANNOT_TELL if Judgement.CANNOT_TELL in judgements else Judgement.PASS


def checks_of(change: Change, thresholds: Thresholds) -> dict[Check, Judgement]:
    """Judge one cell against each threshold that is set.

    A cell that did not run on both sides is judged by its status alone.
    """
    if change.is_against_itself and not change.lacks_inputs:
        return {Check.STATUS: Judgement.CANNOT_TELL}  # whatever differs does so by chance
    if thresholds.slower is None:
        checks = {Check.STATUS: _judge_status(change)}
    else:
        checks = {Check.TIME: judge_time(change, thresholds.slower)}
    if change.slowdown and thresholds.other_outputs:
        checks[Check.OUTPUTS] = _judge_outputs(change)
    if change.slowdown and thresholds.larger:
        checks[Check.MEMORY] = _judge_memory(change, thresholds.larger)
    return checks


def judge_time(change: Change, threshold: float) -> Judgement:
    """Judge a cell by its slowdown, or by its status if it was not timed on both sides."""
    if change.slowdown is None:
        return _judge_status(change)
    return _JUDGEMENT_BY_FIT[Limit.on_slowdown(threshold).judge(change.slowdown)]


def _judge_status(change: Change) -> Judgement:
    if change.new is None or change.lacks_inputs:
        return Judgement.FAIL
    new_status = change.new.status
    if change.old is None or change.old.status in RULED_OUT:
        return Judgement.PASS if new_status in ("ok", *RULED_OUT) else Judgement.FAIL
    if change.old.status == "ok":
        return Judgement.PASS if new_status == "ok" else Judgement.FAIL
    # Fitting into memory is a gain. After any other failure, the old speed is just unknown.
    now_fits_in_memory = change.old.status == "oom" and new_status == "ok"
    return Judgement.PASS if now_fits_in_memory else Judgement.CANNOT_TELL


def _judge_outputs(change: Change) -> Judgement:
    if change.has_other_outputs is None:
        return Judgement.CANNOT_TELL
    return Judgement.FAIL if change.has_other_outputs else Judgement.PASS


def _judge_memory(change: Change, allowed: Growth) -> Judgement:
    if not change.peaks_mb:
        return Judgement.CANNOT_TELL
    old_mb, new_mb = change.peaks_mb
    measured_mb = new_mb - old_mb
    # A growth within the noise may really be none, so it can keep a gate from passing but not fail.
    growth_mb = Estimate(measured_mb, low=min(measured_mb, change.growth_mb), high=measured_mb)
    return _JUDGEMENT_BY_FIT[allowed.limit_in_mb(old_mb).judge(growth_mb)]

"""Say where a slower cell's new side spends its extra time, from the profiles of both sides."""

from duelbench.errors import one_after_another
from duelbench.gate.regression import Change
from duelbench.report.content import digits, explanation
from duelbench.stats.profiles import Growth, operators_that_grew

_MOST_OPERATORS = 4


def line_on(change: Change) -> str | None:
    """Return the kinds and the operators that grew, or None if a side has no profile."""
    old, new, speedup = change.old, change.new, change.speedup
    if not (old and new and old.profiled and new.profiled and speedup):
        return None
    line = f"{change.name}: {explanation.sentence_on(new, old, speedup.value, 'the new side')}"
    grown = operators_that_grew(old.profiled, new.profiled)[:_MOST_OPERATORS]
    if not grown:
        return f"{line} No one operator clearly grew."
    return f"{line} These operators grew: {one_after_another(list(map(_in_words, grown)), 'and')}."


def _in_words(growth: Growth) -> str:
    old_ms, new_ms = (digits.significant(time_ms) for time_ms in (growth.old_ms, growth.new_ms))
    return f"{growth.name} ({old_ms} to {new_ms} ms)"

"""Whether plain PyTorch was measured against anything. If not, ``tune`` has no answer."""

from collections.abc import Sequence

from duelbench.core.cells import Cell, grouped
from duelbench.core.decision import BASELINE
from duelbench.report.content import digits
from duelbench.tuning.candidates import family_of, key_of
from duelbench.tuning.course import Course
from duelbench.tuning.figures import Stage

_MOST_CAUSES = 3


def why_undecided(course: Course, stage: Stage) -> str | None:
    """Say why the confirming race ``stage`` can settle nothing. Return None if it can."""
    field, ledger = course.field, course.ledger
    has_other_setups = bool(field.setups or field.left_out)

    def is_rival(cell: Cell) -> bool:
        """Plain PyTorch with other threads is a rival only where the keys leave no other."""
        if has_other_setups:
            return family_of(cell.setup) != family_of(field.baseline)
        return cell.setup != field.baseline

    plain = [cell for cell in stage.cells.values() if cell.setup == field.baseline]
    if not any(cell in stage.timed for cell in plain):
        return f"{BASELINE} itself was not timed in the confirming race. {_causes(course, plain)}"
    if any(map(is_rival, stage.timed)):
        return None
    unconfirmed = f"no rival of {BASELINE} was timed in the confirming race."
    if finalists := list(filter(is_rival, stage.cells.values())):
        return f"{unconfirmed} {_causes(course, finalists)}"
    dropped = {key_of(cell): cell for cell in ledger.dropped_cells if is_rival(cell)}
    searched = {key_of(cell) for cell in ledger.searched_cells if is_rival(cell)}
    if not dropped or searched - dropped.keys():
        return None  # there is no rival, or one was measured and lost before this race
    lack = unconfirmed if searched else f"no rival of {BASELINE} was timed."
    return f"{lack} {_causes(course, list(dropped.values()))}"


def _causes(course: Course, cells: Sequence[Cell]) -> str:
    """Return a sentence for each of the commonest reasons why these cells were not timed."""
    by_cause = grouped(map(course.ledger.entry_of, cells), lambda one: one.why).values()
    commonest = sorted(by_cause, key=len, reverse=True)[:_MOST_CAUSES]
    sentences = []
    for first, *alike in commonest:
        more = f" and {digits.count(len(alike), 'other')}" if alike else ""
        sentences.append(f"For {first.name}{more}: {first.why}.")
    return " ".join(sentences)

"""The mark that stands beside a speed wherever that speed is not the whole story."""

from collections.abc import Iterable

from duelbench.core.decision import REJECTED
from duelbench.core.results import Result
from duelbench.report.content.decision.tune_races import is_rejected


def marks_of(*results: Result) -> list[str]:
    """Return the phrases for a setup that is lossy, or that a tune has rejected.

    Of several cells, they give the worst one's agreement.
    """
    finished = [result for result in results if result.timing]
    lossy = [result for result in finished if result.lossy]
    marks = []
    if finished and all(map(is_rejected, finished)):
        marks.append(REJECTED)
    if lossy:
        worst = min(lossy, key=lambda result: result.agreement or -1)  # unknown is worst of all
        marks += worst.agreement_marks
    return marks


def mark_of(*results: Result) -> str:
    """Return the phrases of ``marks_of`` in one line."""
    return ", ".join(marks_of(*results))


def marked(label: str, results: Iterable[Result]) -> str:
    """Return the label of a setup or a series, with the mark of its cells among these results."""
    cells = [result for result in results if label in (result.label, result.series)]
    return with_mark(label, mark_of(*cells))


def with_mark(label: str, mark: str) -> str:
    return f"{label} ({mark})" if mark else label

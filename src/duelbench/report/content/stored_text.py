"""What a stored result says in words alone, since it has no field for it.

No other file of a report or a gate looks into a reason, a note, a warning or a label.
"""

import re

from duelbench.core.decision import TIMING_KEYS
from duelbench.core.keys import WORKING_TREE
from duelbench.core.results import Result

_LONGEST_REASON = 300  # characters
_END_OF_A_SENTENCE = re.compile(r"(?<=[.;]) ")
_KEY_THAT_TUNE_REFUSES = re.compile(rf"\bmeasure\.({'|'.join(TIMING_KEYS)})\b|\bbaseline=")


def reason_of(result: Result) -> str:
    """Return the first line of why a cell failed. A traceback may follow it."""
    first_line, _, _ = result.reason.partition("\n")
    return first_line[:_LONGEST_REASON]


def traceback_of(result: Result) -> str:
    """Return the traceback in Python's format that follows the reason's first line, if one does."""
    _, _, rest = result.reason.partition("\n")
    return rest if rest.startswith("Traceback") else ""


def without_advice_that_tune_refuses(text: str) -> str:
    """Leave out each sentence that names a key which ``tune`` refuses.

    Notes and warnings are written for any sweep, so they may advise raising such a key.
    """
    sentences = _END_OF_A_SENTENCE.split(text)
    usable = [sentence for sentence in sentences if not _KEY_THAT_TUNE_REFUSES.search(sentence)]
    if usable == sentences:
        return text
    return " ".join(usable).rstrip(".;") + "." if any(usable) else ""


def split_label(label: str) -> tuple[str, list[str]]:
    """Return the setup's part of a cell's label, and the parts that ``across`` has added."""
    setup, *across = label.split("@")
    return setup, across


def series_without_working_tree(result: Result) -> str:
    """Return the cell's series, less the part which says that it ran the working tree."""
    if result.params.get("git_ref") != WORKING_TREE:
        return result.series
    return "".join(result.series.rsplit("-worktree", 1))


def label_shows(label: str, value: str) -> bool:
    """Return whether a label spells out that value of a key, and has not shortened it."""
    return f".{value}" in label

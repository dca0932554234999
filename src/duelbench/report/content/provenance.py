"""Where a report's results come from: which sweeps, and which version of the user's code."""

from collections.abc import Sequence
from typing import NamedTuple

from duelbench.core.cells import grouped
from duelbench.core.keys import WORKING_TREE
from duelbench.core.results import Result
from duelbench.report.content.sections import in_order

#: So many characters of a commit's hash are shown.
SHORT_COMMIT = 12


class Provenance(NamedTuple):
    """One sweep: a sentence with its id and its date, and the command that started it."""

    sentence: str
    command: str


def provenance_of(results: Sequence[Result]) -> list[Provenance]:
    provenances = []
    for sweep, cells in grouped(in_order(results), lambda result: result.sweep).items():
        began = min((cell.measured_at for cell in cells if cell.measured_at), default=None)
        when = f", measured on {began:%Y-%m-%d at %H:%M %Z}" if began else ""
        provenances.append(Provenance(f"Sweep {sweep}{when}.", cells[0].command))
    return provenances


def commit_of(result: Result) -> str:
    """Return the short hash of the commit that a cell's code is at, or an empty text."""
    return result.facts.get("git_commit", "")[:SHORT_COMMIT]


def origin_of(result: Result) -> str:
    """Say which version of the user's code a cell ran. Outside a repository, the text is empty."""
    commit = commit_of(result)
    ref = result.params.get("git_ref", WORKING_TREE)
    if ref != WORKING_TREE:
        is_ref_the_hash = commit.startswith(ref[:SHORT_COMMIT])
        return f"commit {commit}" if is_ref_the_hash else f"{ref}, commit {commit}"
    if "git_dirty" not in result.facts:
        return ""
    with_or_without = "with" if result.facts["git_dirty"] == "true" else "without"
    return f"the working tree, at commit {commit}, {with_or_without} uncommitted changes"

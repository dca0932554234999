"""Re-run cells beside the runs that they repeat."""

from collections.abc import Sequence

from duelbench.core.results import Result
from duelbench.report.content import digits, quality
from duelbench.report.content.listing import Listing
from duelbench.report.content.sections import Section, sections_of, shape_of

_HEADER = ("batch x length", "setup", "original", "re-run", "change")
_CAUTION = "A re-run did not take turns with its original, so a change may be the machine's."


def listings(results: Sequence[Result]) -> list[Listing]:
    return [_listing(part) for part in sections_of([r for r in results if r.original_status])]


def _listing(section: Section) -> Listing:
    changes = list(dict.fromkeys(c for result in section.results for c in result.rerun_changes))
    changed = f"Changed: {'; '.join(changes)}." if changes else "Same hardware and versions."
    title = f"{section.title}: original and re-run, median ms per call"
    return Listing("reruns", title, _HEADER, list(map(_row, section.results)), [changed, _CAUTION])


def _row(new: Result) -> tuple[str, ...]:
    old_ms, change = new.original_median_ms, new.median_change_pct
    return (
        str(shape_of(new)),
        " -> ".join(dict.fromkeys([new.original_setup, new.setup])),
        digits.significant(old_ms) if old_ms else new.original_status,
        "\n".join(filter(None, (digits.median_or_status(new), quality.mark_of(new)))),
        "" if change is None else _in_words(change),
    )


def _in_words(change_pct: float) -> str:
    if abs(change_pct) < 0.5:
        return "under 1%"
    return f"{abs(change_pct):,.0f}% {'more' if change_pct > 0 else 'less'} time"

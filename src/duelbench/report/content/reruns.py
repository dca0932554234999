"""The tables of re-run cells beside the runs that they repeat."""

from collections.abc import Sequence

from duelbench.core.results import Result
from duelbench.report.content import digits, quality
from duelbench.report.content.listing import Listing, with_asides
from duelbench.report.content.sections import Section, sections_of, shape_of

_CAUTION = "A re-run did not take turns with its original, so a change may be the machine's."


def listings_of(results: Sequence[Result]) -> list[Listing]:
    """Return a table for each section that has re-run cells."""
    reruns = [result for result in results if result.original_status]
    return [_listing_of(section) for section in sections_of(reruns)]


def _listing_of(section: Section) -> Listing:
    changes = dict.fromkeys(change for result in section.results for change in result.rerun_changes)
    on_changes = f"Changed: {'; '.join(changes)}." if changes else "Same hardware and versions."
    return Listing(
        name="reruns",
        title=f"{section.title}: original and re-run, median ms per call",
        header=("batch x length", "setup", "original", "re-run", "change"),
        rows=[_row_of(rerun) for rerun in section.results],
        notes=[on_changes, _CAUTION],
        setup_column=1,
    )


def _row_of(rerun: Result) -> list[str]:
    is_same_setup = rerun.original_setup == rerun.setup
    original_ms = rerun.original_median_ms
    return [
        str(shape_of(rerun)),
        rerun.setup if is_same_setup else f"{rerun.original_setup} -> {rerun.setup}",
        digits.significant(original_ms) if original_ms else rerun.original_status,
        with_asides(digits.median_or_status(rerun), quality.mark_of(rerun)),
        _change_in_words(rerun.median_change_pct),
    ]


def _change_in_words(change_pct: float | None) -> str:
    if change_pct is None:
        return ""
    if abs(change_pct) < 0.5:  # which would be rounded to 0%
        return "under 1%"
    return f"{abs(change_pct):,.0f}% {'more' if change_pct > 0 else 'less'} time"

"""What the terminal and Markdown say of one cell, in their table of shapes and setups."""

from dataclasses import dataclass

from duelbench.core.results import Result
from duelbench.report.content import digits, quality, wording


@dataclass(frozen=True)
class CellText:
    """The lines for one cell. Those that do not apply are empty."""

    latency_or_status: str
    comparison: str = ""
    mark: str = ""
    tail: str = ""

    @property
    def lines(self) -> list[str]:
        return [self.latency_or_status, *filter(None, (self.comparison, self.mark, self.tail))]


def text_of(result: Result | None) -> CellText:
    """Return the text for a cell, or for a place in the table that has none."""
    if result is None:
        return CellText("-")
    if result.timing is None:
        return CellText(result.status)
    p95_ms = None if result.rate else result.timing.latency_p95_ms  # which leaves waiting out
    return CellText(
        latency_or_status=digits.mean_and_std(result.timing),
        comparison=wording.against_baseline(result),
        mark=quality.mark_of(result),
        tail=f"p95 {digits.significant(p95_ms)}" if p95_ms else "",
    )

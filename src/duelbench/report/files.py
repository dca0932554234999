"""The files that every sweep leaves beside its results."""

from collections.abc import Sequence

from duelbench.core.decision import DECISION, Decision
from duelbench.core.results import Result
from duelbench.report.content.rows import rows_of
from duelbench.report.render.csv_file import csv_of
from duelbench.report.render.page import page_of


def report_files(
    results: Sequence[Result], gaps: Sequence[str], decision: Decision | None = None
) -> dict[str, str]:
    """Return the text of each file, by its path within the sweep's folder."""
    if decision:
        results = [decision.judged(result) for result in results]
    page = page_of(results, gaps=gaps, decision=decision)
    files = {"results.csv": csv_of(rows_of(results)), "report.html": page.html}
    files |= {f"charts/{name}": svg for name, svg in page.charts.items()}
    if decision:
        files[DECISION] = decision.text
    return files

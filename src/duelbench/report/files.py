"""The files that every sweep leaves beside its results."""

from collections.abc import Sequence

from duelbench.decision import DECISION, Decision
from duelbench.report.csv_file import csv_of
from duelbench.report.page import page_of
from duelbench.report.rows import rows_of
from duelbench.results import Result


def report_files(
    results: Sequence[Result], gaps: Sequence[str], decision: Decision | None = None
) -> dict[str, str]:
    """Their texts, by their paths within the sweep's folder."""
    results = list(map(decision.judged, results)) if decision else results
    page = page_of(results, gaps=gaps, decision=decision)
    charts = {f"charts/{name}": svg for name, svg in page.charts.items()}
    own = {DECISION: decision.text} if decision else {}
    return {"results.csv": csv_of(rows_of(results)), "report.html": page.html, **charts, **own}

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
    """Their texts, by their paths within the sweep's folder."""
    results = list(map(decision.judged, results)) if decision else results
    page = page_of(results, gaps=gaps, decision=decision)
    charts = {f"charts/{name}": svg for name, svg in page.charts.items()}
    own = {DECISION: decision.text} if decision else {}
    return {"results.csv": csv_of(rows_of(results)), "report.html": page.html, **charts, **own}

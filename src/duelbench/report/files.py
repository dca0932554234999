"""The files that every sweep leaves beside its results."""

from collections.abc import Sequence

from duelbench.report.csv_file import csv_of
from duelbench.report.page import page_of
from duelbench.report.rows import rows_of
from duelbench.results import Result


def report_files(results: Sequence[Result], gaps: Sequence[str]) -> dict[str, str]:
    """Their texts, by their paths within the sweep's folder."""
    page = page_of(results, gaps=gaps)
    charts = {f"charts/{name}": svg for name, svg in page.charts.items()}
    return {"results.csv": csv_of(rows_of(results)), "report.html": page.html, **charts}

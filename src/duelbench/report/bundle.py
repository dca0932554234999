"""The files that every sweep leaves beside its results."""

from collections.abc import Sequence
from pathlib import Path

from duelbench.errors import StoreError
from duelbench.report.csv_file import csv_of
from duelbench.report.page import page_of
from duelbench.report.rows import rows_of
from duelbench.results import Record
from duelbench.store.files import write_file


def write_reports(folder: Path, records: Sequence[Record], gaps: Sequence[str]) -> list[Path]:
    table, report, charts = (folder / name for name in ("results.csv", "report.html", "charts"))
    write_file(table, csv_of(rows_of(records)))
    page = page_of(records, gaps=gaps)
    write_file(report, page.html)
    try:
        charts.mkdir(exist_ok=True)
        for stale in charts.glob("*.svg"):
            stale.unlink()
    except OSError as error:
        raise StoreError.of("write", charts, error) from None
    for name, svg in page.charts.items():
        write_file(charts / name, svg)
    return [table, report, charts]

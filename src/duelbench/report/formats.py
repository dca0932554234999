"""Write a report in the format that the user has asked for."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

from duelbench.core.decision import Decision
from duelbench.core.results import Result
from duelbench.report.content import budget_table
from duelbench.report.content.budget import Budget
from duelbench.report.content.rows import Row, rows_of
from duelbench.report.content.sections import sections_of
from duelbench.report.render import terminal
from duelbench.report.render.csv_file import csv_of
from duelbench.report.render.markdown import markdown_of
from duelbench.report.render.printable import printable


@dataclass(frozen=True)
class Report:
    """All that goes into a report."""

    results: Sequence[Result]
    gaps: Sequence[str]  # sentences on what the sweep lacks
    decision: Decision | None
    budget: Budget


def write_report(report: Report, format_name: str, file: TextIO) -> None:
    """Write the report in one of the formats that ``--format`` takes."""
    _WRITERS[format_name](report, file)


def _write_table(report: Report, file: TextIO) -> None:
    console = terminal.console_for(file)
    terminal.print_results(console, report.results, report.budget)
    if report.decision:
        terminal.print_decision(console, report.decision)


def _write_html(report: Report, file: TextIO) -> None:
    from duelbench.report.render.page import page_of  # Matplotlib is slow to import

    file.write(page_of(report.results, report.budget, report.gaps, report.decision).html)


def _write_markdown(report: Report, file: TextIO) -> None:
    file.write(markdown_of(report.results, report.budget, report.decision))


def _write_csv(report: Report, file: TextIO) -> None:
    _print_notes_on_the_budget(report)
    file.write(csv_of(_rows_of(report)))


def _write_json(report: Report, file: TextIO) -> None:
    _print_notes_on_the_budget(report)
    file.write(json.dumps(_rows_of(report), indent=1) + "\n")


_WRITERS = {
    "table": _write_table,
    "html": _write_html,
    "markdown": _write_markdown,
    "csv": _write_csv,
    "json": _write_json,
}


def _rows_of(report: Report) -> list[Row]:
    rows = rows_of(report.results)
    if report.budget:
        chosen = {(best.sweep, best.cell_id) for best in report.budget.choices(report.results)}
        for row in rows:
            row["best_in_budget"] = (row["sweep"], row["cell_id"]) in chosen
    return rows


def _print_notes_on_the_budget(report: Report) -> None:
    """Print them to stderr, since rows have no room for them."""
    if not report.budget:
        return
    for section in sections_of(report.results):
        for note in budget_table.listing_of(section, report.budget).notes:
            print(printable(f"{section.title}: {note}"), file=sys.stderr)

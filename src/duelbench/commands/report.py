"""``duelbench report [SWEEP | --filter FILTER]``"""

import io
import json
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import TextIO

from duelbench.commands.arguments import one_sweep, parsed
from duelbench.core import parsers
from duelbench.errors import BadInput
from duelbench.report.content import budget
from duelbench.report.content.rows import Row, rows_of
from duelbench.report.content.sections import sections_of
from duelbench.report.render import terminal
from duelbench.report.render.csv_file import csv_of
from duelbench.report.render.markdown import markdown_of
from duelbench.store.folder.ownership import write_reports
from duelbench.store.sources import Source, read_source

_BY_SUFFIX = {
    ".csv": "csv", ".json": "json", ".md": "markdown", ".markdown": "markdown", ".html": "html",
    ".htm": "html",
}  # fmt: skip
#: No program would open our text under one of these.
_BINARY = (
    ".xlsx", ".xls", ".xlsm", ".ods", ".numbers", ".pdf", ".doc", ".docx", ".pptx", ".png", ".jpg",
    ".jpeg", ".parquet", ".feather", ".pkl", ".db", ".sqlite", ".zip", ".gz",
)  # fmt: skip
#: A table is not what these promise, but a ``--format`` may be.
_OTHER_TEXT = (".svg", ".tsv", ".xml", ".tex", ".jsonl", ".ipynb", ".yaml", ".yml")


def main(options: Namespace) -> int:
    sweep, tracking = one_sweep(options.arguments, "report")
    limits = _budget(options)
    output = _output(options.output, options.format) if options.output else None
    source = read_source(sweep, options.filter, tracking, options.baseline)
    for gap in source.gaps:
        print(terminal.printable(gap), file=sys.stderr)
    kind = options.format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "table")
    if kind == "html" and not output and sys.stdout.isatty():
        name = "report-rebased.html" if options.baseline else "report.html"
        output = (source.sweep.folder if source.sweep else Path.cwd()) / name
    if output:
        text = io.StringIO()
        _write(text, kind, source, limits)
        write_reports(output.parent, {output.name: text.getvalue()})
        print(f"Wrote {output}", file=sys.stderr)
    else:
        _write(sys.stdout, kind, source, limits)
    if source.sweep and not (options.format or output or limits or options.baseline):
        from duelbench.report.files import report_files

        source.sweep.save_reports(report_files(source.results, source.gaps, source.decision))
        print(f"Wrote {source.sweep.folder / 'report.html'} and results.csv", file=sys.stderr)
    return 0


def _output(typed: str, kind: str | None) -> Path:
    path = Path(os.path.expanduser(typed))
    if os.path.isdir(path) or typed.endswith("/"):
        raise BadInput(
            f"--output {typed} is a folder. Name a file, such as {path / 'report.html'}."
        )
    if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise BadInput(
            f"--output {typed} is a link, a pipe or a device, which would be replaced. "
            f"Name a plain file, or redirect: --format csv > {typed}"
        )
    if path.suffix.lower() in (_BINARY if kind else _BINARY + _OTHER_TEXT):
        raise BadInput(
            f"--output {typed}: duelbench writes no {path.suffix} files. "
            "Use .csv, which spreadsheets open, or .json, .md, .html or .txt."
        )
    return path


def _budget(options: Namespace) -> budget.Budget:
    latency_ms = parsed("--max-latency", options.max_latency, parsers.milliseconds)
    p95_ms = parsed("--max-p95", options.max_p95, parsers.milliseconds)
    memory = parsed("--max-memory", options.max_memory, parsers.size)
    return budget.Budget(latency_ms, memory and memory / 1e6, p95_ms)


def _write(file: TextIO, kind: str, source: Source, limits: budget.Budget) -> None:
    results = source.results
    if kind == "table":
        terminal.print_results(console := terminal.console_for(file), results, limits)
        if source.decision:
            terminal.print_decision(console, source.decision)
    elif kind == "html":
        from duelbench.report.render.page import page_of

        file.write(page_of(results, limits, source.gaps, source.decision).html)
    elif kind == "markdown":
        file.write(markdown_of(results, limits, source.decision))
    elif kind == "csv":
        file.write(csv_of(_rows(source, limits)))
    else:
        file.write(json.dumps(_rows(source, limits), indent=1) + "\n")


def _rows(source: Source, limits: budget.Budget) -> list[Row]:
    rows = rows_of(source.results)
    if limits:
        keys = {(best.sweep, best.cell_id) for best in budget.choices(source.results, limits)}
        for row in rows:
            row["best_in_budget"] = (row["sweep"], row["cell_id"]) in keys
        for section in sections_of(source.results):  # rows have no room for these
            for note in budget.listing_of(section, limits).notes:
                print(terminal.printable(f"{section.title}: {note}"), file=sys.stderr)
    return rows

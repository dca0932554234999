"""``duelbench report [SWEEP | --filter FILTER]``"""

import io
import sys
from argparse import Namespace
from pathlib import Path

from duelbench.config.arguments import one_sweep, parsed
from duelbench.core import parsers
from duelbench.report.content.budget import Budget
from duelbench.report.formats import Report, write_report
from duelbench.report.output_path import checked_output, format_for
from duelbench.report.render.printable import printable
from duelbench.store.folder.ownership import write_reports
from duelbench.store.sources import read_source


def main(options: Namespace) -> int:
    sweep, tracking = one_sweep(options.arguments, "report")
    budget = _budget_in(options)
    output = None
    if options.output:
        output = checked_output(options.output, has_format=bool(options.format))
    source = read_source(sweep, options.filter, tracking, options.baseline)
    for gap in source.gaps:
        print(printable(gap), file=sys.stderr)

    report = Report(source.results, source.gaps, source.decision, budget)
    format_name = options.format or format_for(output)
    if format_name == "html" and not output and sys.stdout.isatty():  # where nobody could read it
        folder = source.sweep.folder if source.sweep else Path.cwd()
        output = folder / ("report-rebased.html" if options.baseline else "report.html")
    if output:
        _write_file(report, format_name, output)
    else:
        write_report(report, format_name, sys.stdout)

    is_plain_report = not (options.format or output or budget or options.baseline)
    if source.sweep and is_plain_report:
        from duelbench.report.files import report_files  # Matplotlib is slow to import

        source.sweep.save_reports(report_files(source.results, source.gaps, source.decision))
        print(f"Wrote {source.sweep.folder / 'report.html'} and results.csv", file=sys.stderr)
    return 0


def _budget_in(options: Namespace) -> Budget:
    latency_ms = parsed("--max-latency", options.max_latency, parsers.milliseconds)
    p95_ms = parsed("--max-p95", options.max_p95, parsers.milliseconds)
    memory_bytes = parsed("--max-memory", options.max_memory, parsers.size)
    memory_mb = memory_bytes / 1e6 if memory_bytes else None
    return Budget(latency_ms=latency_ms, p95_ms=p95_ms, memory_mb=memory_mb)


def _write_file(report: Report, format_name: str, output: Path) -> None:
    text = io.StringIO()
    write_report(report, format_name, text)
    write_reports(output.parent, {output.name: text.getvalue()})
    print(f"Wrote {output}", file=sys.stderr)

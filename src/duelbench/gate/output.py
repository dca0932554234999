"""Print a comparison as a table, as Markdown or as JSON."""

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console

from duelbench.errors import DuelbenchError
from duelbench.gate.benchmark_json import json_of
from duelbench.gate.comparison import Comparison
from duelbench.report.content.remarks import tracebacks
from duelbench.report.render import markdown, terminal


def print_comparison(comparison: Comparison, format_name: str) -> None:
    """Print the comparison to stdout, in one of the formats that ``--format`` takes."""
    if format_name == "table":
        _print_tables(terminal.console_for(), comparison)
        return
    sys.stdout.write(json_of(comparison) if format_name == "json" else _markdown_of(comparison))
    # A log should say why its job failed, wherever the document goes.
    if not sys.stdout.isatty():
        _print_tables(terminal.console_for(stderr=True), comparison)


@contextlib.contextmanager
def errors_in_document(format_name: str) -> Iterator[None]:
    """Print an error as Markdown too, where that format was asked for.

    It takes the comparison's place, so that a pull request's comment says why there is none.
    """
    try:
        yield
    except DuelbenchError as error:
        if format_name == "markdown" and not sys.stdout.isatty():
            blocks = ["**Nothing was compared.**", markdown.fenced(str(error))]
            sys.stdout.write(markdown.document_of(blocks))
        raise


def _print_tables(console: Console, comparison: Comparison) -> None:
    for listing in comparison.listings():
        terminal.print_listing(console, listing)
    terminal.print_tracebacks(console, comparison.results_of_modules)
    terminal.say(console, "\n".join(["", *comparison.findings()]))
    if conclusion := comparison.conclusion():
        terminal.say(console, conclusion)


def _markdown_of(comparison: Comparison) -> str:
    """Return the comparison with its conclusion first, where a notification shows it."""
    blocks = []
    if conclusion := comparison.conclusion():
        blocks.append(f"**{markdown.escaped(conclusion)}**")
    for listing in comparison.listings():
        blocks += markdown.blocks_of_listing(listing)
    blocks.append(markdown.bullets(comparison.findings()))
    blocks += map(markdown.fenced, tracebacks(comparison.results_of_modules))
    return markdown.document_of(blocks)

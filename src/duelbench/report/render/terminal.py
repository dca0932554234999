"""Results for a terminal of 80 columns, with or without colour."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from duelbench.core.decision import Decision
from duelbench.core.results import Result
from duelbench.gate.comparison import Comparison
from duelbench.report.content import (
    answer,
    budget,
    digits,
    quality,
    recommendation,
    reruns,
    wording,
)
from duelbench.report.content.listing import Listing
from duelbench.report.content.remarks import remarks, tracebacks
from duelbench.report.content.sections import Section, sections_of, shape_of

_STYLES = {"faster": "bold", "unsure": "dim", "baseline": "dim"}
_GAP = 3


def console_for(file: TextIO | None = None, *, stderr: bool = False) -> Console:
    """Users' text is never read as markup."""
    return Console(
        file=file, stderr=stderr, markup=False, highlight=False, emoji=False, force_jupyter=False
    )


def printable(text: str) -> str:
    """Without the control characters by which stored text could drive a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def say(console: Console, text: str, style: str | None = None) -> None:
    """Breaks lines at spaces alone, so that a long id or path stays whole."""
    for line in printable(text).split("\n"):
        rows = textwrap.wrap(line, console.width, break_long_words=False, break_on_hyphens=False)
        console.print("\n".join(rows), style=style, soft_wrap=True)


def _print_table(
    console: Console, header: Sequence[str], rows: Sequence[Sequence[Text]], left: int = 1
) -> None:
    """No column is narrower than its longest word, even if the table is then too wide."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, name in enumerate(map(printable, header)):
        words = " ".join([name, *(row[place].plain for row in rows)]).split()
        longest = max(map(cell_len, words), default=0)
        table.add_column(name, justify="left" if place < left else "right", min_width=longest)
    for row in rows:
        table.add_row(*row)
    console.print(table, crop=False)


def print_listing(console: Console, listing: Listing) -> None:
    say(console, f"\n{listing.title}", "bold")
    rows = [[Text(printable(text)) for text in row] for row in listing.padded_rows]
    _print_table(console, listing.header, rows, listing.left)
    for note in listing.notes:
        say(console, note)


def cell_lines(result: Result | None) -> list[str]:
    """Latency or status, then the comparison, the quality and the tail, where there are any."""
    if result is None or not result.timing:
        return [result.status if result else "-"]
    p95_ms = result.timing.latency_p95_ms
    tail = f"p95 {digits.significant(p95_ms)}" if p95_ms else ""
    more = wording.against_baseline(result), quality.mark_of(result), tail
    return [digits.mean_and_std(result.timing), *filter(None, more)]


def print_results(
    console: Console, results: Sequence[Result], limits: budget.Budget | None = None
) -> None:
    for section in (sections := sections_of(results)):
        say(console, f"\n{section.title}: ms per call, mean ± std", "bold")
        for labels in _fitting(section, console.width):
            rows = [
                [Text(str(shape)), *(_cell(row.get(label), section) for label in labels)]
                for shape, row in section.grid.items()
            ]
            _print_table(console, ["batch\nx len", *map(_header, labels)], rows)
        for result in section.results:
            if result.timing and result.timing.first_token_ms:
                times = digits.token_times(result.timing)
                say(console, f"{shape_of(result)} {result.series}: {times}")
        say(console, "\n".join(answer.sentences(section.results)))
        for listing in quality.listings_of(section):
            print_listing(console, listing)
    budgets = [budget.listing_of(section, limits) for section in sections] if limits else []
    for listing in (*reruns.listings(results), *budgets):
        print_listing(console, listing)
    if lines := remarks(results):
        say(console, "\n".join(["", *lines]))
    _print_tracebacks(console, results)
    print_run_ids(console, results)


def print_run_ids(console: Console, results: Sequence[Result]) -> None:
    """List the cells whose MLflow run is known. No line is broken, so that ``grep`` finds an id."""
    for section in sections_of([result for result in results if result.run_id]):
        say(console, f"\n{section.title}: run ids, for rerun and export", "bold")
        for result in section.results:
            status = "" if result.status == "ok" else f" ({result.status})"
            line = f"{result.run_id}  {shape_of(result)} {result.series}{status}"
            console.print(printable(line), soft_wrap=True)


def _print_tracebacks(console: Console, results: Sequence[Result]) -> None:
    for text in tracebacks(results):
        console.print(f"\n{printable(text)}", soft_wrap=True)


def print_comparison(console: Console, comparison: Comparison) -> None:
    for listing in comparison.listings():
        print_listing(console, listing)
    _print_tracebacks(console, comparison.of_modules)
    say(console, "\n".join(["", *comparison.findings(), *filter(None, [comparison.verdict()])]))


def print_decision(console: Console, decision: Decision) -> None:
    """The answer comes last, where a terminal leaves the eye."""
    others = recommendation.others_of(decision)
    say(console, f"\n{others.title}" * bool(decision.others), "bold")
    for name, why, speed in others.rows:
        _hanging(console, "  ", f"{name} ({speed}): {why}.", 4)
    for note in (*others.notes, *decision.notes):
        say(console, note)
    say(console, f"\n{recommendation.headline(decision)}", "bold")
    for name, text in recommendation.figures(decision.pick) if decision.pick else ():
        _hanging(console, f"  {name:11}", text, 13)
    if second := recommendation.runner_up(decision):
        say(console, second)


def _hanging(console: Console, first: str, text: str, indent: int) -> None:
    width = max(console.width - indent, 20)
    lines = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
    console.print(first + f"\n{' ' * indent}".join(lines), soft_wrap=True)


def _header(label: str) -> str:
    setup, *raced = label.split("@")
    return "\n".join([setup.replace("-", "\n", 1).replace("-", " "), *raced])


def _fitting(section: Section, width: int) -> Iterator[list[str]]:
    """Setups that do not fit beside each other go on in a table below."""
    free = room = width - max(5, *(len(str(shape)) for shape in section.grid))
    labels: list[str] = []
    for label in section.labels:
        texts = [text for row in section.grid.values() for text in cell_lines(row.get(label))]
        needed = _GAP + max(map(len, [*texts, *_header(label).splitlines()]))
        if labels and needed > free:
            yield labels
            labels, free = [], room
        labels.append(label)
        free -= needed
    yield labels


def _cell(result: Result | None, section: Section) -> Text:
    first, *more = cell_lines(result)
    cell = Text(printable(first))
    for line in (line for line in more if section.has_rivals or line != "baseline"):
        is_comparison = result and line == wording.against_baseline(result)
        cell.append(f"\n{line}", _STYLES.get(result.verdict) if result and is_comparison else None)
    return cell

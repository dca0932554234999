"""Results for a terminal of 80 columns, with or without colour."""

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
from duelbench.report.content import (
    answer,
    budget_table,
    grid,
    reruns,
    stored_text,
    wording,
)
from duelbench.report.content.budget import Budget
from duelbench.report.content.decision import capacity, recommendation
from duelbench.report.content.listing import Listing
from duelbench.report.content.remarks import remarks, tracebacks
from duelbench.report.content.section_tables import tables_of
from duelbench.report.content.sections import Section, sections_of, shape_of
from duelbench.report.render.printable import printable
from duelbench.stats.verdicts import FASTER, IS_BASELINE, UNSURE

#: The style of a cell's comparison with the baseline, by its verdict.
_STYLES = {FASTER: "bold", UNSURE: "dim", IS_BASELINE: "dim"}
_SHAPE_HEADER = "batch\nx len"
# In characters
_COLUMN_GAP = 3
_FIGURE_NAME_WIDTH = 11
_NARROWEST_PARAGRAPH = 20


def console_for(file: TextIO | None = None, *, stderr: bool = False) -> Console:
    """Return a console that never reads users' text as markup."""
    return Console(
        file=file, stderr=stderr, markup=False, highlight=False, emoji=False, force_jupyter=False
    )


def say(console: Console, text: str, style: str | None = None) -> None:
    """Print text, wrapped to the console's width."""
    for line in printable(text).split("\n"):
        console.print("\n".join(_wrapped(line, console.width)), style=style, soft_wrap=True)


def _wrapped(text: str, width: int) -> list[str]:
    """Break lines at spaces alone, so that a long id or path stays whole."""
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def print_results(
    console: Console, results: Sequence[Result], budget: Budget | None = None
) -> None:
    """Print the whole report of these results."""
    sections = sections_of(results)
    for section in sections:
        _print_section(console, section)
    for listing in reruns.listings_of(results):
        print_listing(console, listing)
    if budget:
        for section in sections:
            print_listing(console, budget_table.listing_of(section, budget))
    if lines := remarks(results):
        say(console, "\n".join(["", *lines]))
    print_tracebacks(console, results)
    print_run_ids(console, results)


def print_listing(console: Console, listing: Listing) -> None:
    say(console, f"\n{listing.title}", "bold")
    rows = [[Text(printable(text)) for text in row] for row in listing.padded_rows]
    _print_table(console, listing.header, rows, listing.text_columns)
    for note in listing.notes:
        say(console, note)


def print_tracebacks(console: Console, results: Sequence[Result]) -> None:
    for text in tracebacks(results):
        console.print(f"\n{printable(text)}", soft_wrap=True)


def print_run_ids(console: Console, results: Sequence[Result]) -> None:
    """List the cells whose MLflow run is known. No line is broken, so that ``grep`` finds an id."""
    for section in sections_of([result for result in results if result.run_id]):
        say(console, f"\n{section.title}: run ids, for rerun and export", "bold")
        for result in section.results:
            status = "" if result.status == "ok" else f" ({result.status})"
            line = f"{result.run_id}  {shape_of(result)} {result.series}{status}"
            console.print(printable(line), soft_wrap=True)


def print_decision(console: Console, decision: Decision) -> None:
    """Print a tune's decision. The answer comes last, where a terminal leaves the eye."""
    others = recommendation.others_of(decision)
    if others.rows:
        print_listing(console, others)
    else:
        say(console, "\n".join(["", *others.notes]))
    if capacities := capacity.listing_of(decision):
        print_listing(console, capacities)
    for note in decision.notes:
        say(console, note)

    say(console, f"\n{recommendation.headline(decision)}", "bold")
    if decision.pick:
        for name, text in recommendation.figures(decision.pick):
            prefix = f"  {name:{_FIGURE_NAME_WIDTH}}"
            _print_hanging(console, prefix, text, indent=len(prefix))
    if on_the_others := recommendation.runner_up(decision):
        say(console, on_the_others)
    if on_the_open := recommendation.still_open(decision):
        console.print(printable(on_the_open), soft_wrap=True)  # unbroken, since it holds a command


def _print_hanging(console: Console, prefix: str, text: str, *, indent: int) -> None:
    """Print a paragraph whose first line follows the prefix, and whose others are indented."""
    lines = _wrapped(printable(text), max(console.width - indent, _NARROWEST_PARAGRAPH))
    console.print(prefix + f"\n{' ' * indent}".join(lines), soft_wrap=True)


def _print_table(
    console: Console, header: Sequence[str], rows: Sequence[Sequence[Text]], text_columns: int
) -> None:
    """Print a table. No column is narrower than its longest word, even if it is then too wide."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, name in enumerate(map(printable, header)):
        words = " ".join([name, *(row[column].plain for row in rows)]).split()
        table.add_column(
            name,
            justify="left" if column < text_columns else "right",
            min_width=max(map(cell_len, words), default=0),
        )
    for row in rows:
        table.add_row(*row)
    console.print(table, crop=False)


def _print_section(console: Console, section: Section) -> None:
    say(console, f"\n{section.title}: ms per call, mean ± std", "bold")
    for labels in _labels_for_each_table(section, console.width):
        rows = [
            [Text(str(shape)), *(_styled(row.get(label), section) for label in labels)]
            for shape, row in section.grid.items()
        ]
        _print_table(console, [_SHAPE_HEADER, *map(_header_of, labels)], rows, text_columns=1)
    say(console, "\n".join(answer.sentences(section.results)))
    for listing in tables_of(section):
        print_listing(console, listing)


def _header_of(label: str) -> str:
    """Stack a label: its framework, the rest of its setup, and each part that ``across`` adds."""
    setup, across = stored_text.split_label(label)
    return "\n".join([setup.replace("-", "\n", 1).replace("-", " "), *across])


def _labels_for_each_table(section: Section, width: int) -> Iterator[list[str]]:
    """Yield as many setups as fit beside each other. The rest go on in a table below."""
    first_column = [*_SHAPE_HEADER.splitlines(), *map(str, section.grid)]
    room = width - max(map(len, first_column))
    labels: list[str] = []
    used = 0
    for label in section.labels:
        needed = _COLUMN_GAP + _column_width(section, label)
        if labels and used + needed > room:
            yield labels
            labels = []
            used = 0
        labels.append(label)
        used += needed
    yield labels


def _column_width(section: Section, label: str) -> int:
    lines = _header_of(label).splitlines()
    for row in section.grid.values():
        lines += grid.text_of(row.get(label)).lines
    return max(map(len, lines))


def _styled(result: Result | None, section: Section) -> Text:
    """Return a cell's lines, with its comparison in the style of its verdict."""
    text = grid.text_of(result)
    styled = Text(printable(text.latency_or_status))
    if result and text.comparison:
        is_baseline_of_nothing = wording.is_baseline(result) and not section.has_several_labels
        if not is_baseline_of_nothing:
            styled.append(f"\n{text.comparison}", _STYLES.get(result.verdict))
    for line in filter(None, (text.mark, text.tail)):
        styled.append(f"\n{line}")
    return styled

"""The terminal's tables, for a pull request or a wiki."""

import re
from collections.abc import Iterable, Sequence

from duelbench.core.decision import Decision
from duelbench.core.results import Result
from duelbench.report.content import answer, budget_table, grid, reruns
from duelbench.report.content.budget import Budget
from duelbench.report.content.decision import capacity, recommendation
from duelbench.report.content.listing import Listing
from duelbench.report.content.provenance import provenance_of
from duelbench.report.content.remarks import remarks, tracebacks
from duelbench.report.content.section_tables import tables_of
from duelbench.report.content.sections import Section, sections_of
from duelbench.report.render.printable import printable

_MARKUP_SIGN = re.compile(r"[\\`*_\[\]<>|&#~$]")


def markdown_of(
    results: Sequence[Result], budget: Budget | None = None, decision: Decision | None = None
) -> str:
    sections = sections_of(results)
    blocks = []
    for section in sections:
        blocks += _blocks_of_section(section)
    for listing in reruns.listings_of(results):
        blocks += blocks_of_listing(listing)
    if budget:
        for section in sections:
            blocks += blocks_of_listing(budget_table.listing_of(section, budget))
    if decision:
        blocks += _blocks_of_decision(decision)
    if lines := remarks(results):
        blocks.append(bullets(lines))
    blocks += map(fenced, tracebacks(results))
    blocks += [escaped(f"{sweep.sentence} {sweep.command}") for sweep in provenance_of(results)]
    return document_of(blocks)


def document_of(blocks: Iterable[str]) -> str:
    """Join headings, paragraphs and tables, with an empty line between each two."""
    return "\n\n".join(blocks) + "\n"


def escaped(text: str) -> str:
    """Return the text on one line, with nothing in it that Markdown would take for markup."""
    return _MARKUP_SIGN.sub(r"\\\g<0>", printable(text).replace("\n", " "))


def fenced(text: str) -> str:
    """Return the text as a block of code, whose fence is longer than any that the text holds."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}text\n{printable(text)}\n{fence}"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def blocks_of_listing(listing: Listing) -> list[str]:
    """Return a listing's heading, its table, and a paragraph for each of its notes."""
    table = _table(listing.header, listing.padded_rows)
    return [_heading(listing.title), table, *map(escaped, listing.notes)]


def _heading(title: str) -> str:
    return f"## {escaped(title)}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(map(escaped, row))} |" for row in (header, rule, *rows))


def _blocks_of_section(section: Section) -> list[str]:
    rows = [
        [str(shape), *(", ".join(grid.text_of(row.get(label)).lines) for label in section.labels)]
        for shape, row in section.grid.items()
    ]
    blocks = [
        _heading(section.title),
        escaped(" ".join(answer.sentences(section.results))),
        _table(["batch x length (ms, mean ± std)", *section.labels], rows),
    ]
    for listing in tables_of(section):
        blocks += blocks_of_listing(listing)
    return blocks


def _blocks_of_decision(decision: Decision) -> list[str]:
    capacities = capacity.listing_of(decision)
    return [
        _heading("What to deploy"),
        *map(escaped, recommendation.sentences(decision)),
        *map(escaped, decision.notes),
        *(blocks_of_listing(capacities) if capacities else []),
        *blocks_of_listing(recommendation.others_of(decision)),
    ]

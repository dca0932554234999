"""The terminal's tables, for a pull request or a wiki."""

import re
from collections.abc import Iterable, Sequence

from duelbench.core.decision import Decision
from duelbench.core.results import Result
from duelbench.gate.comparison import Comparison
from duelbench.report.content import answer, budget, quality, recommendation, reruns
from duelbench.report.content.listing import Listing
from duelbench.report.content.provenance import provenance_of
from duelbench.report.content.remarks import remarks, tracebacks
from duelbench.report.content.sections import sections_of
from duelbench.report.render.terminal import cell_lines, printable


def escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#~$]", r"\\\g<0>", printable(text).replace("\n", " "))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines)


def _listed(listing: Listing) -> list[str]:
    table = _table(listing.header, listing.padded_rows)
    return [f"## {escaped(listing.title)}", table, *map(escaped, listing.notes)]


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{printable(text)}\n{fence}"


def markdown_of_comparison(comparison: Comparison) -> str:
    """The verdict comes first, where a notification shows it."""
    parts = [f"**{escaped(verdict)}**"] if (verdict := comparison.verdict()) else []
    parts += (part for listing in comparison.listings() for part in _listed(listing))
    parts.append("\n".join(f"- {escaped(line)}" for line in comparison.findings()))
    return "\n\n".join([*parts, *map(_fenced, tracebacks(comparison.of_modules))]) + "\n"


def markdown_of_refusal(message: str) -> str:
    """In place of a comparison, so that a pull request's comment says why there is none."""
    return f"**Nothing was compared.**\n\n{_fenced(message)}\n"


def markdown_of(
    results: Sequence[Result], limits: budget.Budget | None = None, decision: Decision | None = None
) -> str:
    parts, sections = [], sections_of(results)
    for section in sections:
        rows = (
            [str(shape), *(", ".join(cell_lines(row.get(label))) for label in section.labels)]
            for shape, row in section.grid.items()
        )
        parts += [
            f"## {escaped(section.title)}",
            escaped(" ".join(answer.sentences(section.results))),
            _table(["batch x length (ms, mean ± std)", *section.labels], rows),
        ]
        for listing in quality.listings_of(section):
            parts += _listed(listing)
    budgets = [budget.listing_of(section, limits) for section in sections] if limits else []
    for listing in (*reruns.listings(results), *budgets):
        parts += _listed(listing)
    if decision:
        parts.append("## What to deploy")
        parts += map(escaped, (*recommendation.sentences(decision), *decision.notes))
        parts += _listed(recommendation.others_of(decision))
    if lines := remarks(results):
        parts.append("\n".join(f"- {escaped(line)}" for line in lines))
    parts += map(_fenced, tracebacks(results))
    parts += [escaped(f"{one.sentence} {one.command}") for one in provenance_of(results)]
    return "\n\n".join(parts) + "\n"

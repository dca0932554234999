"""The terminal's tables, for a pull request or a wiki."""

import re
from collections.abc import Iterable, Sequence

from duelbench.report import answer, budget
from duelbench.report.sections import sections_of
from duelbench.report.terminal import cell_lines, printable, remarks
from duelbench.results import Result


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#~$]", r"\\\g<0>", printable(text).replace("\n", " "))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_escaped, line))} |" for line in lines)


def markdown_of(results: Sequence[Result], limits: budget.Budget | None = None) -> str:
    parts = []
    for section in sections_of(results):
        rows = (
            [str(shape), *(", ".join(filter(None, cell_lines(row.get(s)))) for s in section.labels)]
            for shape, row in section.grid.items()
        )
        parts += [
            f"## {_escaped(section.title)}",
            _escaped(" ".join(answer.sentences(section.results))),
            _table(["batch x length (ms, mean ± std)", *section.labels], rows),
        ]
    if limits:
        parts += [f"## {limits.title}", _table(budget.HEADER, budget.lines(results, limits))]
    if lines := remarks(results):
        parts.append("\n".join(f"- {_escaped(line)}" for line in lines))
    return "\n\n".join(parts) + "\n"

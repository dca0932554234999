"""Results for a terminal of 80 columns, with or without colour."""

import re
from collections.abc import Iterator, Sequence
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from duelbench.cells import grouped
from duelbench.declare import params_under
from duelbench.keys import SETUP_KEYS
from duelbench.report import answer, digits
from duelbench.report.sections import Section, sections_of, shape_of
from duelbench.results import Result
from duelbench.secrecy import HIDDEN

_STYLES = {"faster": "bold", "slower": "", "same": "", "unsure": "dim", "baseline": "dim"}
_GAP = 3
_NEWER_KEYS = tuple(key for key in SETUP_KEYS if not key.is_released)


def console_for(file: TextIO | None = None, *, stderr: bool = False) -> Console:
    """Users' text is never read as markup."""
    return Console(
        file=file, stderr=stderr, markup=False, highlight=False, emoji=False, force_jupyter=False
    )


def printable(text: str) -> str:
    """Without the control characters by which stored text could drive a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def plain_table(*headers: str, left: int = 1) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, header in enumerate(headers):
        table.add_column(
            printable(header), justify="left" if place < left else "right", overflow="fold"
        )
    return table


def cell_lines(result: Result | None) -> tuple[str, str]:
    """Latency or status, then the comparison."""
    if result is None or result.status != "ok":
        return result.status if result else "-", ""
    estimate, verdict = result.speedup, result.verdict
    if verdict == "baseline" or estimate is None:
        return digits.mean_and_std(result.timed), "baseline" if estimate else ""
    return digits.mean_and_std(
        result.timed
    ), f"{digits.ratio(estimate)} {verdict}{' per item' * bool(result.speedup_basis)}"


def print_results(console: Console, results: Sequence[Result]) -> None:
    for section in sections_of(results):
        console.print(printable(f"\n{section.title}: ms per call, mean ± std"), style="bold")
        for labels in _fitting(section, console.width):
            console.print(_table(section, labels))
        for result in section.results:
            if result.timing and result.timing.first_token_ms:
                times = f"{shape_of(result)} {result.series}: {digits.token_times(result.timing)}"
                console.print(printable(times))
        console.print(printable(" ".join(answer.sentences(section.results))))
    if lines := remarks(results):
        console.print()
        console.print(printable("\n".join(lines)))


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


def _table(section: Section, labels: list[str]) -> Table:
    table = plain_table("batch\nx len", *map(_header, labels))
    for shape, row in section.grid.items():
        cells = []
        for result in map(row.get, labels):
            latency, comparison = cell_lines(result)
            cell = Text(printable(latency))
            if result and comparison and section.has_rivals:
                cell.append("\n" + printable(comparison), _STYLES.get(result.verdict))
            cells.append(cell)
        table.add_row(str(shape), *cells)
    return table


def remarks(results: Sequence[Result], most_reasons: int = 8) -> list[str]:
    """Reasons, notes, what a shortened label stands for, and warnings, each once."""
    failed = [result for result in results if result.status not in ("ok", "too_long")]
    reasons = grouped(failed, lambda r: (r.status, r.label, r.reason))
    lines = [
        f"{status}: {label}, {_where(members)}: {reason.partition(chr(10))[0][:300]}"
        for (status, label, reason), members in list(reasons.items())[:most_reasons]
    ]
    if len(reasons) > most_reasons:
        lines.append(f"... and {len(reasons) - most_reasons} more reasons, in results.csv.")
    notes = (note for result in results for note in result.notes)
    lines += [f"Note: {note}." for note in dict.fromkeys(notes)]
    pythons = {r.setup: r.params["python"] for r in results}
    if len(set(pythons.values())) > 1:
        lines += [f"{label} ran in {python}" for label, python in pythons.items()]
    for label, result in {result.setup: result for result in results}.items():
        added = params_under(_NEWER_KEYS, result.params).items()
        if any(f".{value}" not in label for _, value in added if value != HIDDEN):
            lines.append(f"{label} has {' '.join(f'{name}={value}' for name, value in added)}")
    warnings = grouped(((w, r) for r in results for w in r.warnings), lambda pair: pair[0])
    return lines + [
        f"Warning ({digits.count(len(pairs), 'cell')}): {warning}"
        for warning, pairs in warnings.items()
    ]


def _where(results: Sequence[Result]) -> str:
    first = f"{results[0].model} at {shape_of(results[0])}"
    return first + (f" and {len(results) - 1} more" if len(results) > 1 else "")

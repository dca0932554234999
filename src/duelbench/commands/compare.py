"""``duelbench compare OLD NEW``, or ``duelbench compare SWEEP`` for one over ``python=``."""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from duelbench import equipment
from duelbench.commands.arguments import parsed, split_overrides, store_named
from duelbench.errors import BadInput
from duelbench.report import digits, quality, regression, terminal, wording
from duelbench.report.listing import Listing
from duelbench.report.regression import CANNOT_TELL, FAIL, PASS, Change
from duelbench.report.sections import sections_of, shape_of
from duelbench.results import Result
from duelbench.store.sources import read_source

_OUTCOMES = {PASS: "pass", FAIL: "FAIL", CANNOT_TELL: "unsure"}
_CURES = {
    1: "To tell, raise measure.max_seconds, or add measure.processes=6.",
    2: "Two sweeps are not paired, so only the variation between processes can tell. Run both "
    "with measure.processes=6 or more, or race both environments in one sweep: python=old,new.",
}


def main(options: Namespace) -> int:
    names, overrides = split_overrides(options.arguments)
    if len(names) not in (1, 2):
        raise BadInput("compare takes two sweeps, OLD and NEW, or one sweep over python=old,new.")
    threshold = parsed("--fail-slower-than", options.fail_slower_than, _percentage)
    tracking = store_named(overrides, "compare")
    sources = [read_source(name, None, tracking) for name in names]
    changes = _changes(names, [source.results for source in sources])
    gaps = [gap for source in sources for gap in source.gaps]
    console = terminal.console_for()
    for listing in _listings(changes, threshold):
        terminal.print_listing(console, listing)
    differences = equipment.changes(
        (change.old for change in changes if change.old),
        (change.new for change in changes if change.new),
    )
    tally = Counter(change.kind for change in changes)
    lines = ["", *gaps, "Cells: " + ", ".join(f"{n} {kind}" for kind, n in tally.items()) + "."]
    lines += [
        "Changed:\n  " + "\n  ".join(differences) if differences else "Same hardware and versions."
    ]
    code = PASS if threshold is None else regression.gate(changes, threshold, is_whole=not gaps)
    if code == CANNOT_TELL or (threshold is None and "unsure" in tally):
        lines.append(_CURES[len(names)])
    if threshold is not None:
        lines.append({
            PASS: f"Passed: no cell is more than {threshold * 100:g}% slower.",
            FAIL: f"Failed: a cell is over {threshold * 100:g}% slower, newly fails or is missing.",
            CANNOT_TELL: f"Cannot tell whether a cell is more than {threshold * 100:g}% slower.",
        }[code])  # fmt: skip
    terminal.say(console, "\n".join(lines))
    return code


def _percentage(text: str) -> float:
    if not (match := re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", text)):
        raise ValueError("Use a percentage with its sign, such as 10%.")
    return float(match[1]) / 100


def _changes(names: Sequence[str], sides: Sequence[list[Result]]) -> list[Change]:
    if len(sides) == 1:
        if changes := regression.between_interpreters(sides[0]):
            return changes
        raise BadInput(f"{names[0]} has no cells of a second python=. Name two sweeps: OLD NEW.")
    old_ids, new_ids = ({result.sweep for result in side} for side in sides)
    if old_ids == new_ids:
        raise BadInput(f"{names[0]} and {names[1]} hold the same results. Name two sweeps.")
    return regression.between_sweeps(*sides)


def _listings(changes: Sequence[Change], threshold: float | None) -> Iterator[Listing]:
    by_cell = {change.result.cell_id: change for change in changes}
    header = ["cell", "old", "new", "change", *([] if threshold is None else ["gate"])]
    for section in sections_of([replace(change.result, sweep="") for change in changes]):
        rows = [_row(by_cell[result.cell_id], threshold) for result in section.results]
        yield Listing("changes", f"{section.title}: median ms per call", header, rows, left=1)


def _row(change: Change, threshold: float | None) -> list[str]:
    said, result, mark = change.kind, change.result, quality.mark_of(change.result)
    if speedup := change.slowdown and change.slowdown.inverse:
        said = f"{wording.phrase(speedup, result.margin)}\n({digits.interval(speedup)})"
    return [
        f"{shape_of(result)} {result.setup}" + (f"\n({mark})" if mark else ""),
        *map(digits.median_or_status, (change.old, change.new)),
        said,
        *([] if threshold is None else [_OUTCOMES[change.outcome(threshold)]]),
    ]

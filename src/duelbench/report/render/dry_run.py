"""What a plan would measure, for ``--dry-run``."""

from collections.abc import Sequence

from duelbench.core.abilities import why_unsupported
from duelbench.core.cells import Cell, Plan, heats_of
from duelbench.core.max_length import is_too_long
from duelbench.report.content.digits import count


def describe(plan: Plan) -> str:
    """List the plan's cells heat by heat, and count those that would be skipped."""
    lines = []
    for number, heat in enumerate(heats_of(plan.cells), 1):
        first_race = heat[0]
        models = ", ".join(dict.fromkeys(cell.workload.model for cell in first_race))
        lines.append(f"Heat {number}: {models}, {first_race[0].workload.task}")
        lines += [_line_of(cell) for race in heat for cell in race]
    return "\n".join([*lines, _totals_of(plan.cells)])


def _line_of(cell: Cell) -> str:
    line = f"  {cell.name()}"
    # An unsupported cell gets no worker, so its status says nothing of its length.
    if reason := why_unsupported(cell.workload, cell.setup):
        line += f"  (unsupported: {reason})"
    elif is_too_long(cell.workload):
        line += "  (too_long)"
    if cell.rerun_of:
        line += f"  (was {cell.rerun_of})"
    return line


def _totals_of(cells: Sequence[Cell]) -> str:
    supported = [cell for cell in cells if not why_unsupported(cell.workload, cell.setup)]
    unsupported = len(cells) - len(supported)
    too_long = sum(1 for cell in supported if is_too_long(cell.workload))
    text = f"The sweep would have {count(len(cells), 'cell')}."
    if unsupported:
        text += f" {unsupported:,} would be skipped as unsupported."
    if too_long:
        text += f" {too_long:,} would be skipped, as the input is too long for the model."
    if any(is_too_long(cell.workload) is None for cell in cells):
        text += " Whether an input is too long for a checkpoint shows only once it is loaded."
    return text

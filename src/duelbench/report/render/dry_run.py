"""What a plan would measure, for ``--dry-run``."""

from duelbench.core.cells import Plan, heats_of
from duelbench.core.max_length import is_too_long
from duelbench.report.content.digits import count


def describe(plan: Plan) -> str:
    lines, lengths = [], []
    for number, heat in enumerate(heats_of(plan.cells), 1):
        models = ", ".join(dict.fromkeys(cell.workload.model for cell in heat[0]))
        lines.append(f"Heat {number}: {models}, {heat[0][0].workload.task}")
        for cell in (cell for race in heat for cell in race):
            lengths.append(is_too_long(cell.workload))
            was = f"  (was {cell.rerun_of})" if cell.rerun_of else ""
            lines.append(f"  {cell.name()}{'  (too_long)' if lengths[-1] else ''}{was}")
    total = f"The sweep would have {count(len(plan.cells), 'cell')}."
    if too_long := lengths.count(True):
        total += f" {too_long:,} would be skipped, as the input is too long for the model."
    if None in lengths:
        total += " Whether an input is too long for a checkpoint shows only once it is loaded."
    return "\n".join([*lines, total])

"""What a plan would measure, for ``--dry-run``."""

from duelbench.cells import Plan, heats_of
from duelbench.positions import is_too_long


def describe(plan: Plan) -> str:
    lines, lengths = [], []
    heats = heats_of(plan.cells)
    for number, heat in enumerate(heats, 1):
        models = ", ".join(dict.fromkeys(cell.workload.model for cell in heat[0]))
        lines.append(f"Heat {number}: {models}, {heat[0][0].workload.task}")
        for cell in (cell for race in heat for cell in race):
            lengths.append(is_too_long(cell.workload))
            was = f"  (was {cell.rerun_of})" if cell.rerun_of else ""
            lines.append(f"  {cell.name}{'  (too_long)' if lengths[-1] else ''}{was}")
    total = f"Cells: {len(plan.cells):,}. Heats: {len(heats):,}. Too long: {lengths.count(True):,}"
    unknown = (
        f", not counting {lengths.count(None):,} cells of checkpoints" if None in lengths else ""
    )
    return "\n".join([*lines, f"{total}{unknown}."])

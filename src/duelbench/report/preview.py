"""What a plan would measure, for ``--dry-run``."""

from duelbench.cells import Plan, heats_of
from duelbench.config.lengths import is_too_long


def describe(plan: Plan) -> str:
    lines, lengths = [], []
    heats = heats_of(plan.cells)
    for number, heat in enumerate(heats, 1):
        first = heat[0][0].workload
        lines.append(f"Heat {number}: {first.model.name}, {first.task}")
        for rivals in heat:
            too_long = is_too_long(rivals[0].workload)
            lengths += [too_long] * len(rivals)
            lines += [
                f"  {cell.name}"
                + ("  (too_long)" if too_long else "")
                + (f"  (was {cell.rerun_of})" if cell.rerun_of else "")
                for cell in rivals
            ]
    total = f"Cells: {len(plan.cells):,}. Heats: {len(heats):,}. Too long: {lengths.count(True):,}"
    unknown = (
        f", not counting {lengths.count(None):,} cells of checkpoints" if None in lengths else ""
    )
    return "\n".join([*lines, f"{total}{unknown}."])

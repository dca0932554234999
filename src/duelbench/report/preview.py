"""What a plan would measure, for ``--dry-run``."""

import json

from duelbench.cells import Plan, Workload, heats_of
from duelbench.worker import positions


def _is_too_long(workload: Workload) -> bool | None:
    """None where the limit is in a checkpoint's config, which only a worker reads."""
    if not (config := json.loads(workload.model.config_json)):
        return None
    longest = positions.longest(config)
    return longest is not None and positions.needed(workload.seq_len, workload.new_tokens) > longest


def describe(plan: Plan) -> str:
    lines, lengths = [], []
    heats = heats_of(plan.cells)
    for number, heat in enumerate(heats, 1):
        first = heat[0][0].workload
        lines.append(f"Heat {number}: {first.model.name}, {first.task}")
        for rivals in heat:
            is_too_long = _is_too_long(rivals[0].workload)
            lengths += [is_too_long] * len(rivals)
            lines += [
                f"  {cell.name}"
                + ("  (too_long)" if is_too_long else "")
                + (f"  (was {cell.rerun_of})" if cell.rerun_of else "")
                for cell in rivals
            ]
    total = f"Cells: {len(plan.cells):,}. Heats: {len(heats):,}. Too long: {lengths.count(True):,}"
    unknown = (
        f", not counting {lengths.count(None):,} cells of checkpoints" if None in lengths else ""
    )
    return "\n".join([*lines, f"{total}{unknown}."])

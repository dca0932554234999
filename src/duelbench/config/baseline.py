"""Put each workload's baseline first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from duelbench.cells import Cell, Setup, workloads_of
from duelbench.config import paths
from duelbench.config.schema import ALIASES
from duelbench.errors import BadInput, nearest


def ordered(cells: Sequence[Cell], baseline: Any) -> tuple[Cell, ...]:
    """The cells by workload, each workload's baseline first, numbered from 1."""
    wanted = _conditions(baseline)
    matches = {setup: _matches(setup, wanted) for setup in {cell.setup for cell in cells}}
    result: list[Cell] = []
    for rivals in workloads_of(cells):
        first = next((cell for cell in rivals if matches[cell.setup]), None)
        if first is None:
            labels = ", ".join(cell.setup.label for cell in rivals)
            raise BadInput(f"baseline={baseline} matches no setup. The sweep has: {labels}.")
        result += [first, *(cell for cell in rivals if cell is not first)]
    return tuple(replace(cell, position=number) for number, cell in enumerate(result, 1))


def _conditions(baseline: Any) -> list[tuple[str | None, str]]:
    """From ``tf``, ``tf,xla``, ``framework=tf``, a list of these, or a mapping."""
    if baseline is None:
        return []
    if isinstance(baseline, dict):
        return [(str(key).lower(), str(value)) for key, value in baseline.items()]
    parts = baseline if isinstance(baseline, list) else str(baseline).split(",")
    pairs = (str(part).rpartition("=") for part in parts)
    return [(key.strip().lower() or None, value.strip()) for key, _, value in pairs]


def _matches(setup: Setup, wanted: list[tuple[str | None, str]]) -> bool:
    own = {
        "framework": setup.framework.name,
        "accelerator": setup.accelerator,
        "mode": setup.mode,
        "device": setup.device,
        "dtype": setup.dtype,
        "python": setup.python,
        "setup": setup.label,
    }
    # A bare number or flag could mean any of these, so they need their key.
    keyed = own | {
        "device.index": setup.device_index,
        "threads": setup.threads,
        "autograd": setup.autograd,
        "replica": setup.replica,
    }
    for key, value in wanted:
        if key is not None and key not in keyed:
            raise BadInput(f"baseline: {key} is not a key of a setup. {nearest(key, keyed)}")
        if key == "python" or "/" in value:
            value = paths.interpreter(value)
        offered = {str(item).lower() for item in ([keyed[key]] if key else own.values())}
        if not offered & {value.lower(), ALIASES.get(value.lower())}:
            return False
    return True

"""The keys of a workload's data: what they need, and what reading it shows."""

import os
from collections.abc import Iterable

from duelbench.cells import Cell
from duelbench.data import rows
from duelbench.declare import as_text
from duelbench.errors import BadInput
from duelbench.keys import KEYS, Workload

_NEED_DATA = ("columns", "labels", "header", "padding")
_SHOWN_CHARACTERS = 200


def located(data: str) -> tuple[str, str]:
    """Its absolute path, and its digest."""
    data = data if data == rows.SAMPLE else os.path.abspath(os.path.expanduser(data))
    return data, rows.digest_of(data)


def check_keys(workload: Workload) -> None:
    if workload.data and workload.task != "predict":
        raise BadInput(f"task={workload.task} takes no data. Use task=predict, or leave data out.")
    for name in () if workload.data else _NEED_DATA:
        if (value := getattr(workload, name)) != KEYS[name].default:
            raise BadInput(f"{name}={as_text(value)} needs data. Add data=FILE, or leave it out.")


def read(cells: Iterable[Cell]) -> list[str]:
    """Refuse data that cannot be measured, and say what was read, for the terminal alone."""
    lines = []
    for workload in {cell.workload.id: cell.workload for cell in cells}.values():
        if not workload.data:
            continue
        found = rows.rows_of(workload)
        if workload.batch > (count := len(found.chosen)):
            raise BadInput(
                f"batch={workload.batch} is more than the {count:,} rows that are used of "
                f"data={workload.data}. Use a smaller batch."
            )
        sample = f", and drew {count:,} of them" * (count < found.total)
        shown = " and ".join(repr(text[:_SHOWN_CHARACTERS]) for text in found.first.inputs)
        label = "" if found.first.label is None else f", labelled {found.first.label[:40]!r}"
        lines.append(
            f"Read {found.total:,} row{'s' * (found.total > 1)} from {found.origin} of "
            f"{os.path.basename(workload.data)}{sample}. The first is {shown}{label}."
        )
    return list(dict.fromkeys(lines))

"""The keys of a workload's data: what they need, and what reading it shows."""

import os
from collections.abc import Iterable

from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.core.cells import Cell
from duelbench.core.declare import as_text
from duelbench.core.keys import KEYS, Workload
from duelbench.data import rows
from duelbench.errors import BadInput

_NEED_DATA = (
    "columns", "labels", "header", "encoding", "padding", "time_rows", "judge_rows", "skip_rows",
    "prompt",
)  # fmt: skip
_SHOWN_CHARACTERS = 200
_UNITS = {TEXT: "row", IMAGES: "image", AUDIO: "clip"}


def located(data: str) -> tuple[str, str]:
    """Its absolute path, and its digest."""
    data = data if data == rows.SAMPLE else os.path.abspath(os.path.expanduser(data))
    return data, rows.digest_of(data)


def check_keys(workload: Workload) -> None:
    if workload.data and workload.task == "train":
        raise BadInput("task=train takes no data. Use task=predict, or leave data out.")
    if workload.labels and workload.task != "predict":
        raise BadInput(f"labels need task=predict. Leave them out for task={workload.task}.")
    for name in () if workload.data else _NEED_DATA:
        if (value := getattr(workload, name)) != KEYS[name].default:
            raise BadInput(f"{name}={as_text(value)} needs data. Add data=FILE, or leave it out.")


def check_calibration(cells: Iterable[Cell]) -> None:
    for workload in {
        c.workload.id: c.workload for c in cells if c.setup.precision.needs_calibration
    }.values():
        if workload.module:
            continue  # on examples of other seeds
        if not workload.data:
            raise BadInput(
                "dtype=int8_static is calibrated on your rows, and so needs data. "
                "Add task=predict data=FILE, or use dtype=int8, which needs none."
            )
        if (count := len((found := rows.rows_of(workload)).chosen)) < rows.FEWEST_TO_CALIBRATE:
            raise BadInput(
                f"data={workload.data} has {count} {_UNITS[found.medium]}{'s' * (count > 1)}, and "
                f"dtype=int8_static needs {rows.FEWEST_TO_CALIBRATE} or more: some to calibrate "
                "on, and the rest to judge it by."
            )
        if not found.judged(found.for_calibration(workload.seed)):
            raise BadInput(
                f"data={workload.data} repeats so few rows that none would be left to judge "
                "dtype=int8_static by, after its calibration. Add different ones."
            )


def _check_medium(workload: Workload, medium: str) -> None:
    if medium == TEXT and workload.task == "forward":
        raise BadInput(
            "task=forward takes no texts, only random ids. Add task=predict or task=generate."
        )
    if medium != TEXT and workload.prompt is not None:
        raise BadInput(f"prompt does not apply to {medium}. Leave it out.")
    if medium == IMAGES and workload.padding != KEYS["padding"].default:
        raise BadInput(f"padding={workload.padding} does not apply to images. Leave it out.")


def read(cells: Iterable[Cell]) -> list[str]:
    """Refuse data that cannot be measured, and say what was read, for the terminal alone."""
    lines = []
    for workload in {cell.workload.id: cell.workload for cell in cells}.values():
        if not workload.data:
            continue
        _check_medium(workload, rows.medium_in(workload.data))
        found = rows.rows_of(workload)
        if workload.batch > (count := len(found.chosen)):
            raise BadInput(
                f"batch={workload.batch} is more than the {count:,} rows that are used of "
                f"data={workload.data}. Use a smaller batch."
            )
        if not found.judged_for(workload, ()):
            raise BadInput(
                f"data={workload.data} has {len(found.spare(workload.seed)):,} rows to judge, and "
                f"skip_rows={workload.skip_rows} leaves none. Skip fewer, or add rows."
            )
        sample = f", and drew {count:,} of them" * (count < found.total)
        shown = " and ".join(repr(text[:_SHOWN_CHARACTERS]) for text in found.first.inputs)
        label = "" if found.first.label is None else f", labelled {found.first.label[:40]!r}"
        lines.append(
            f"Read {found.total:,} {_UNITS[found.medium]}{'s' * (found.total > 1)} from "
            f"{found.origin and f'{found.origin} of '}{os.path.basename(workload.data)}{sample}. "
            f"The first is {shown}{label}."
        )
        lines += found.notes
    return list(dict.fromkeys(lines))

"""The keys of a workload's data: what they need, and what reading it shows."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from duelbench.catalog.decoders import KEEP_INT8, kept_percentage_in
from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.catalog.precisions import Precision
from duelbench.catalog.recipes import PLAIN
from duelbench.catalog.tasks import Task, TaskHead
from duelbench.core.cells import Cell
from duelbench.core.declare import as_text
from duelbench.core.keys import KEYS, Setup, Workload
from duelbench.core.wording import dtypes_where, singular_or_plural, tasks_where
from duelbench.data.drawing import rows_of
from duelbench.data.rows import FEWEST_TO_CALIBRATE, Rows
from duelbench.data.source import SAMPLE, digest_of, medium_in
from duelbench.errors import BadInput

_KEYS_THAT_NEED_DATA = (
    "columns", "labels", "header", "encoding", "padding", "time_rows", "judge_rows", "skip_rows",
    "prompt", "chat",
)  # fmt: skip
#: The terminal shows so many characters of the first row's texts, and of its label.
_SHOWN_OF_A_TEXT = 200
_SHOWN_OF_A_LABEL = 40
_WORD_FOR_A_ROW = {TEXT: "row", IMAGES: "image", AUDIO: "clip"}
_TASKS_THAT_PREDICT = tasks_where(lambda task: task.predicts)


class LocatedData(NamedTuple):
    """The values of ``data`` and ``data_digest`` that a cell stores."""

    path: str
    digest: str


def located(data: str) -> LocatedData:
    """Return the data's absolute path and its digest. The built-in sample keeps its name."""
    path = data if data == SAMPLE else os.path.abspath(os.path.expanduser(data))
    return LocatedData(path, digest_of(path))


def check_keys(workload: Workload) -> None:
    """Refuse keys of the data that do not go with the task, or that have no data to apply to."""
    task = workload.task_kind
    if workload.data and not task.takes_data:
        raise BadInput(
            f"task={task.name} takes no data. Use {_TASKS_THAT_PREDICT}, or leave data out."
        )
    if workload.labels and not task.predicts:
        raise BadInput(f"labels need {_TASKS_THAT_PREDICT}. Leave them out for task={task.name}.")
    if workload.chat and not task.generates:
        generating = tasks_where(lambda task: task.generates)
        raise BadInput(f"chat=true needs {generating}. Leave it out for task={task.name}.")
    if workload.data:
        return
    for name in _KEYS_THAT_NEED_DATA:
        value = getattr(workload, name)
        if value != KEYS[name].default:
            raise BadInput(f"{name}={as_text(value)} needs data. Add data=FILE, or leave it out.")


def check_calibration(cells: Iterable[Cell]) -> None:
    """Refuse a setup that is calibrated, where the data has too few rows to do that and judge it.

    A module needs no rows: it is calibrated on its own examples, with other seeds.
    """
    calibrated = {
        (cell.workload.id, _calibrated_key(cell.setup)): cell
        for cell in cells
        if cell.setup.needs_calibration and not cell.workload.module
    }
    for cell in calibrated.values():
        _check_rows_to_calibrate(cell.workload, cell.setup)


def _calibrated_key(setup: Setup) -> str:
    """Return the override that makes the setup need rows."""
    if setup.precision.needs_calibration:
        return f"dtype={setup.dtype}"
    if kept_percentage_in(setup.options):
        return f"options.{KEEP_INT8}={setup.options[KEEP_INT8]}"
    return f"options.recipe={setup.recipe.name}"


def _instead_of_calibration(setup: Setup) -> str:
    """Return the override that quantises without rows."""
    if kept_percentage_in(setup.options):
        return f"options.{KEEP_INT8}=0"
    if not setup.precision.needs_calibration:
        return f"options.recipe={PLAIN.name}"
    dtypes = dtypes_where(lambda other: _is_alike_without_rows(other, setup.precision))
    return (
        f"{dtypes} with options.recipe={PLAIN.name}" if setup.recipe.needs_calibration else dtypes
    )


def _is_alike_without_rows(other: Precision, precision: Precision) -> bool:
    """Return whether the other precision has the same integers, and needs no calibration."""
    if not (other.quantization and precision.quantization) or other.needs_calibration:
        return False
    return other.quantization.integer_dtype == precision.quantization.integer_dtype


def _check_rows_to_calibrate(workload: Workload, setup: Setup) -> None:
    calibrated = _calibrated_key(setup)
    if not workload.data:
        task = "" if workload.task_kind.generates else f"{_TASKS_THAT_PREDICT} "
        raise BadInput(
            f"{calibrated} is calibrated on your rows, and so needs data. Add "
            f"{task}data=FILE, or use {_instead_of_calibration(setup)}, "
            "which needs none."
        )
    rows = rows_of(workload)
    if len(rows.chosen) < FEWEST_TO_CALIBRATE:
        raise BadInput(
            f"data={workload.data} has {_counted(len(rows.chosen), rows.medium)}, and "
            f"{calibrated} needs {FEWEST_TO_CALIBRATE} or more: some to calibrate "
            "on, and the rest to judge it by."
        )
    if not rows.judged(rows.for_calibration(workload.seed)):
        raise BadInput(
            f"data={workload.data} repeats so few rows that none would be left to judge "
            f"{calibrated} by, after its calibration. Add different ones."
        )


def read(cells: Iterable[Cell]) -> list[str]:
    """Read each workload's data, and refuse what cannot be measured.

    Return notes on what was read. They quote the user's rows, and so are for the terminal alone.
    """
    workloads = {cell.workload.id: cell.workload for cell in cells}
    notes = []
    for workload in workloads.values():
        if not workload.data:
            continue
        _check_medium(workload, medium_in(workload.data))
        rows = rows_of(workload)
        _check_enough_rows(workload, rows)
        notes += [_note_on(workload.data, rows), *rows.notes]
    return list(dict.fromkeys(notes))


def _takes_texts(task: Task) -> bool:
    """Return whether the task runs on the user's texts. Without a head, it gets random ids."""
    return task.takes_data and task.head is not TaskHead.NONE


def _check_medium(workload: Workload, medium: str) -> None:
    if medium == TEXT and not _takes_texts(workload.task_kind):
        raise BadInput(
            f"task={workload.task} takes no texts, only random ids. "
            f"Add {tasks_where(_takes_texts)}."
        )
    if medium != TEXT and workload.prompt is not None:
        raise BadInput(f"prompt does not apply to {medium}. Leave it out.")
    if medium != TEXT and workload.chat:
        raise BadInput(f"chat does not apply to {medium}. Leave it out.")
    if medium == IMAGES and workload.padding != KEYS["padding"].default:
        raise BadInput(f"padding={workload.padding} does not apply to images. Leave it out.")


def _check_enough_rows(workload: Workload, rows: Rows) -> None:
    if workload.batch > len(rows.chosen):
        raise BadInput(
            f"batch={workload.batch} is more than the {len(rows.chosen):,} rows that are used of "
            f"data={workload.data}. Use a smaller batch."
        )
    if not rows.judged_for(workload, calibrated=()):
        raise BadInput(
            f"data={workload.data} has {len(rows.spare(workload.seed)):,} rows to judge, and "
            f"skip_rows={workload.skip_rows} leaves none. Skip fewer, or add rows."
        )


def _note_on(data: str, rows: Rows) -> str:
    """Return the note that says how many rows were read from where, and shows the first."""
    source = os.path.basename(data)
    if rows.origin:
        source = f"{rows.origin} of {source}"
    summary = f"Read {_counted(rows.total, rows.medium)} from {source}"
    if len(rows.chosen) < rows.total:
        summary += f", and drew {len(rows.chosen):,} of them"

    first = " and ".join(repr(text[:_SHOWN_OF_A_TEXT]) for text in rows.first.inputs)
    if rows.first.label is not None:
        first += f", labelled {rows.first.label[:_SHOWN_OF_A_LABEL]!r}"
    return f"{summary}. The first is {first}."


def _counted(count: int, medium: str) -> str:
    return f"{count:,} {singular_or_plural(_WORD_FOR_A_ROW[medium], count)}"

"""The table in an Excel workbook."""

import contextlib
import warnings
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from duelbench.data import titles
from duelbench.data.records import Record, Table, first_records, text_of
from duelbench.errors import BadInput

#: A workbook's texts are all in memory at once.
LARGEST_UNPACKED_BYTES = 200 * 10**6


def table_of(
    path: Path, has_header: bool, names: Collection[str], stack: contextlib.ExitStack
) -> Table:
    """``stack`` closes the file."""
    import openpyxl

    stack.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it could not save again
    with _explaining_failures():
        _check_size(path)
        book = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)
    stack.callback(book.close)
    sheet, first, count = _chosen_sheet(book, has_header, names)
    notes, records = titles.notes_on(first[:count]), _records(sheet)
    if len(book.worksheets) > 1:
        notes = (f"Of its {len(book.worksheets)} sheets, only {sheet.title!r} was read.", *notes)
    width = max(len(record.cells) for record in first[count:])

    def evened(record: Record) -> Record:
        return Record(record.place, (record.cells + [""] * width)[:width])

    if not has_header:
        return Table(None, map(evened, records), "row", notes)
    header = evened(first[count])
    return Table(header.cells, map(evened, titles.below(header, records)), "row", notes)


class _Sheet(NamedTuple):
    sheet: Any
    first: list[Record]
    rows_of_title: int


def _chosen_sheet(book: Any, has_header: bool, names: Collection[str]) -> _Sheet:
    """The only one that is neither hidden nor empty, or else the first with the named columns."""
    filled = []
    for sheet in (one for one in book.worksheets if one.sheet_state == "visible"):
        first, _ = first_records(_records(sheet), titles.ROWS_LOOKED_AT)
        if first:
            count = titles.rows_of_title(first, names) if has_header else 0
            if has_header and titles.is_header(first[count], names):
                return _Sheet(sheet, first, count)
            filled.append(_Sheet(sheet, first, count))
    if not filled:
        raise BadInput("it has no rows.")
    if len(filled) > 1:
        listed = ", ".join(repr(one.sheet.title) for one in filled[:10])
        raise BadInput(
            f"it has several sheets: {listed}. Name a column of the right one with columns=NAME, "
            "or save that sheet alone."
        )
    return filled[0]


@contextlib.contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except (BadInput, PermissionError, MemoryError):
        raise
    except Exception as error:  # each part of a workbook fails in its own way
        raise BadInput(
            f"it is no Excel workbook, is cut off, or has a password ({type(error).__name__}). "
            "Save it again as .xlsx or .csv."
        ) from None


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml"))
    if size > LARGEST_UNPACKED_BYTES:
        raise BadInput(
            f"it unpacks to {size / 1e6:,.0f} MB, and a workbook may have "
            f"{LARGEST_UNPACKED_BYTES // 10**6} MB. Save it as .csv."
        )


def _records(sheet: Any) -> Iterator[Record]:
    from openpyxl.utils.escape import unescape  # Excel writes a carriage return as _x000D_

    with _explaining_failures():
        sheet.reset_dimensions()  # some programs state too few rows
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = [unescape(text_of(value)) for value in values]
            while cells and not cells[-1]:  # cells that only have a style
                cells.pop()
            yield Record(number, cells)

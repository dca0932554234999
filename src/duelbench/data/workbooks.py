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
_MOST_SHEETS_LISTED = 10


class _Sheet(NamedTuple):
    """One of openpyxl's worksheets, and its first rows that are not empty."""

    worksheet: Any
    title: list[Record]
    #: The rows below the title, with any header.
    table: list[Record]


@contextlib.contextmanager
def opened(path: Path, has_header: bool, names: Collection[str]) -> Iterator[Table]:
    """Yield the table on a workbook's sheet. ``names`` are the columns chosen by name."""
    import openpyxl

    with warnings.catch_warnings():
        # It warns of styles that it could not save again.
        warnings.filterwarnings("ignore", module="openpyxl")
        with _explaining_failures():
            _check_size(path)
            book = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)
        with contextlib.closing(book):
            yield _table_in(book, has_header, names)


def _table_in(book: Any, has_header: bool, names: Collection[str]) -> Table:
    sheet = _chosen_sheet(book, has_header, names)
    notes = titles.notes_on(sheet.title)
    if len(book.worksheets) > 1:
        name = sheet.worksheet.title
        notes = (f"Of its {len(book.worksheets)} sheets, only {name!r} was read.", *notes)

    width = max(len(record.cells) for record in sheet.table)
    records = _records(sheet.worksheet)
    column_names = None
    if has_header:
        header = sheet.table[0]
        column_names = header.with_width(width).cells
        records = titles.below(header, records)
    return Table(column_names, (record.with_width(width) for record in records), "row", notes)


def _chosen_sheet(book: Any, has_header: bool, names: Collection[str]) -> _Sheet:
    """Return the first visible sheet with the named columns, or else the only one with any rows."""
    filled = []
    for worksheet in book.worksheets:
        if worksheet.sheet_state != "visible":
            continue
        first_rows, _ = first_records(_records(worksheet), titles.ROWS_LOOKED_AT)
        if not first_rows:
            continue
        title_rows = titles.rows_of_title(first_rows, names) if has_header else 0
        sheet = _Sheet(worksheet, first_rows[:title_rows], first_rows[title_rows:])
        if has_header and titles.is_header(sheet.table[0], names):
            return sheet
        filled.append(sheet)
    if not filled:
        raise BadInput("it has no rows.")
    if len(filled) > 1:
        listing = ", ".join(repr(sheet.worksheet.title) for sheet in filled[:_MOST_SHEETS_LISTED])
        raise BadInput(
            f"it has several sheets: {listing}. Name a column of the right one with columns=NAME, "
            "or save that sheet alone."
        )
    return filled[0]


@contextlib.contextmanager
def _explaining_failures() -> Iterator[None]:
    """Turn whatever openpyxl raises for a damaged workbook into one refusal."""
    try:
        yield
    except (BadInput, PermissionError, MemoryError):
        raise
    except Exception as error:  # Each part of a workbook fails in its own way.
        raise BadInput(
            f"it is no Excel workbook, is cut off, or has a password ({type(error).__name__}). "
            "Save it again as .xlsx or .csv."
        ) from None


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        xml_parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
    unpacked_bytes = sum(part.file_size for part in xml_parts)
    if unpacked_bytes > LARGEST_UNPACKED_BYTES:
        raise BadInput(
            f"it unpacks to {unpacked_bytes / 1e6:,.0f} MB, and a workbook may have "
            f"{LARGEST_UNPACKED_BYTES // 10**6} MB. Save it as .csv."
        )


def _records(worksheet: Any) -> Iterator[Record]:
    """Yield every row of a worksheet, without the empty cells at its end."""
    from openpyxl.utils.escape import unescape  # Excel writes a carriage return as _x000D_.

    with _explaining_failures():
        worksheet.reset_dimensions()  # Some programs state too few rows.
        for number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
            cells = [unescape(text_of(value)) for value in values]
            while cells and not cells[-1]:  # Such a cell has only a style.
                cells.pop()
            yield Record(number, cells)

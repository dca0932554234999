"""CSV and TSV, whichever sign separates their columns."""

import csv
from collections.abc import Collection, Iterable, Iterator

from duelbench.data import titles
from duelbench.data.lines import TextFile
from duelbench.data.records import Record, Table, first_records
from duelbench.data.signs import SIGNS, Layout, layout_of
from duelbench.errors import BadInput

#: Many files with these signs are written without any quoting.
_SIGNS_OFTEN_UNQUOTED = ("\t", "|")
_ADVICE_ON_QUOTES = (
    "A text that holds such a sign, a line break or a quote must stand in quotes, with its own "
    "quotes doubled."
)


def table_of(
    file: TextFile, usual_sign: str, has_header: bool, chosen_columns: Collection[str]
) -> Table:
    """Find the file's sign and its title, and return it as a table that is read strictly."""
    layout = layout_of(file, usual_sign, has_header, chosen_columns)
    first_rows, records = first_records(_records(file.lines(), layout), len(layout.title) + 1)
    if len(first_rows) <= len(layout.title):
        raise BadInput("it has no rows.")
    *title, top = first_rows
    if has_header:
        records = titles.below(top, records)
    # Some programs end every row but the header with a sign.
    rows_end_in_sign = all(record.cells[len(top.cells) :] == [""] for record in layout.table[1:])
    evened = (_evened(record, top, layout.sign, rows_end_in_sign) for record in records)
    return Table(top.cells if has_header else None, evened, notes=titles.notes_on(title))


def _records(lines: Iterable[str], layout: Layout) -> Iterator[Record]:
    """Yield every record of the file, with the line in which it begins."""
    lines_of_record: list[str] = []

    def remembered_lines() -> Iterator[str]:
        for line in lines:
            lines_of_record.append(line)
            yield line

    width = layout.width
    line_number = 1
    try:
        for cells in csv.reader(remembered_lines(), delimiter=layout.sign, strict=True):
            record = Record(line_number, cells)
            could_be_joined = len(lines_of_record) > 1 or len(cells) < width
            if could_be_joined and layout.sign in _SIGNS_OFTEN_UNQUOTED:
                _refuse_joined_texts(record, lines_of_record, layout.sign, width)
            yield record
            line_number += len(lines_of_record)
            lines_of_record.clear()
    except csv.Error as error:
        raise BadInput(
            f"line {line_number} cannot be read as columns with {SIGNS[layout.sign]} between them "
            f"({str(error).expandtabs(1)}). {_ADVICE_ON_QUOTES}"
        ) from None


def _refuse_joined_texts(record: Record, lines: list[str], sign: str, width: int) -> None:
    """Refuse a record whose first and last lines are whole rows if quotes are only text.

    In a file that was written without quoting, a text that begins with a quote would swallow
    everything up to one that ends with a quote. Doubled quotes within it show that the file does
    use quoting.
    """
    quoted_cells = [cell for cell in record.cells if sign in cell or "\n" in cell]
    if record.is_empty or any('"' in cell for cell in quoted_cells):
        return
    if all(line.count(sign) == width - 1 for line in (lines[0], lines[-1])):
        last_line = record.position + len(lines) - 1
        raise BadInput(
            f"a text begins with a quote in line {record.position}, and one ends with a quote in "
            f"line {last_line}. That may be one text in quotes, or several texts. Put each "
            "text in quotes, with its own quotes doubled, and separate the columns by commas."
        )


def _evened(record: Record, top: Record, sign: str, rows_end_in_sign: bool) -> Record:
    """Return the record with as many cells as the top row, or refuse one that has more.

    It may have fewer, since programs leave out empty cells at the end.
    """
    width = len(top.cells)
    if len(record.cells) == width or record.is_empty:
        return record
    extra_cells = record.cells[width:]
    if extra_cells and not (rows_end_in_sign and extra_cells == [""]):
        as_lines = " Or put one text a line in a .txt." if width == 1 else ""
        raise BadInput(
            f"line {record.position} has {len(record.cells)} columns with {SIGNS[sign]} between "
            f"them, and line {top.position} has {width}. {_ADVICE_ON_QUOTES}{as_lines}"
        )
    return record.with_width(width)

"""CSV and TSV, whichever sign separates their columns."""

import contextlib
import csv
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from duelbench.data import titles
from duelbench.data.lines import TextFile
from duelbench.data.records import Record, Table, first_records
from duelbench.errors import BadInput

SIGNS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes"}
_QUOTING = (
    "A text that holds such a sign, a line break or a quote must stand in quotes, with its own "
    "quotes doubled."
)


class _Layout(NamedTuple):
    sign: str
    title: list[Record]
    table: list[Record]  # its first rows, with any header

    @property
    def even_share(self) -> float:
        """The share of its rows that have as many columns as the first, if that has several."""
        widths = [len(record.cells) for record in self.table]
        return widths.count(widths[0]) / len(widths) if widths and widths[0] > 1 else 0

    @property
    def has_one_column(self) -> bool:
        return {len(record.cells) for record in self.table} == {1}

    @property
    def begins_like_prose(self) -> bool:
        """People put a space after a comma, and programs do not."""
        return any(cell.startswith(" ") for cell in self.table[0].cells[1:])


def table_of(file: TextFile, usual_sign: str, has_header: bool, names: Collection[str]) -> Table:
    """``usual_sign`` is the one that the file's name suggests."""
    layout = _layout_of(file, usual_sign, has_header, names)
    first, records = first_records(_records(file.lines(), layout), len(layout.title) + 1)
    if len(first) <= len(layout.title):
        raise BadInput("it has no rows.")
    *title, top = first
    # Some programs end every row but the header with a sign.
    is_ended = all(one.cells[len(top.cells) :] == [""] for one in layout.table[1:])
    rows = titles.below(top, records) if has_header else records
    evened = (_evened(record, top, layout.sign, is_ended) for record in rows)
    return Table(top.cells if has_header else None, evened, notes=titles.notes_on(title))


def _layout_of(
    file: TextFile, usual_sign: str, has_header: bool, names: Collection[str]
) -> _Layout:
    """Take the sign that makes the most even table, and of equal ones that with the most rows.

    DuckDB's and Python's sniffers count a sentence's commas too, and so miss the sign in ordinary
    tables of texts.
    """

    def with_sign(sign: str) -> _Layout:
        first = list(itertools.islice(_readable_records(file, sign), titles.ROWS_LOOKED_AT))
        count = titles.rows_of_title(first, names) if has_header else 0
        return _Layout(sign, first[:count], first[count:])

    def is_table(layout: _Layout) -> bool:
        if layout.even_share <= 0.5:
            return False
        if not layout.begins_like_prose:
            return True
        is_sure = layout.sign == usual_sign or (has_header and layout.even_share == 1)
        return is_sure and not layout.title

    usual = with_sign(usual_sign)
    if has_header and usual.table and titles.is_header(usual.table[0], names):
        # Where Excel writes semicolons, it leaves the commas in a single column unquoted.
        if usual_sign == "," and len(usual.table[0].cells) == 1 and not usual.has_one_column:
            other = with_sign(";")
            if other.has_one_column and len(other.table) == len(usual.table):
                return other
        return usual
    layouts = [usual, *(with_sign(sign) for sign in SIGNS if sign != usual_sign)]
    untitled = _Layout(usual_sign, [], usual.title + usual.table)
    tables = filter(is_table, layouts)
    return min(tables, key=lambda one: (-one.even_share, -len(one.table)), default=untitled)


def _readable_records(file: TextFile, sign: str) -> Iterator[Record]:
    """Yield the records that are not empty, as far as this sign makes sense of the quotes."""
    reader = csv.reader(file.lines(), delimiter=sign, strict=True)
    with contextlib.suppress(csv.Error):
        records = (Record(reader.line_num, cells) for cells in reader)
        yield from (record for record in records if not record.is_empty)


def _records(lines: Iterable[str], layout: _Layout) -> Iterator[Record]:
    own: list[str] = []  # the lines of the record that is being read

    def remembered() -> Iterator[str]:
        for line in lines:
            own.append(line)
            yield line

    place, width = 1, len(layout.table[0].cells) if layout.table else 0
    try:
        for cells in csv.reader(remembered(), delimiter=layout.sign, strict=True):
            record = Record(place, cells)
            if layout.sign in "\t|" and (len(own) > 1 or len(cells) < width):
                _refuse_joined_texts(record, own, layout.sign, width)
            yield record
            place += len(own)
            own.clear()
    except csv.Error as error:
        raise BadInput(
            f"line {place} cannot be read as columns with {SIGNS[layout.sign]} between them "
            f"({str(error).expandtabs(1)}). {_QUOTING}"
        ) from None


def _refuse_joined_texts(record: Record, lines: list[str], sign: str, width: int) -> None:
    """Refuse a record whose first and last lines are whole rows if quotes are only text.

    Many such files are written without quoting. A text that begins with a quote would then
    swallow everything up to one that ends with a quote. Doubled quotes within it show that
    the file does use quoting.
    """
    place, quoted = record.place, [cell for cell in record.cells if sign in cell or "\n" in cell]
    if record.is_empty or any('"' in cell for cell in quoted):
        return
    if all(line.count(sign) == width - 1 for line in (lines[0], lines[-1])):
        raise BadInput(
            f"a text begins with a quote in line {place}, and one ends with a quote in line "
            f"{place + len(lines) - 1}. That may be one text in quotes, or several texts. Put each "
            "text in quotes, with its own quotes doubled, and separate the columns by commas."
        )


def _evened(record: Record, top: Record, sign: str, is_ended: bool) -> Record:
    """Return it with as many cells as the top row. Programs leave out empty ones at the end."""
    width, count = len(top.cells), len(record.cells)
    if count == width or record.is_empty:
        return record
    if count > width and not (is_ended and record.cells[width:] == [""]):
        as_lines = " Or put one text a line in a .txt." if width == 1 else ""
        raise BadInput(
            f"line {record.place} has {count} columns with {SIGNS[sign]} between them, and line "
            f"{top.place} has {width}. {_QUOTING}{as_lines}"
        )
    return Record(record.place, (record.cells + [""] * width)[:width])

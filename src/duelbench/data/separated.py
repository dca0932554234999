"""CSV and TSV, whichever sign separates their columns."""

import csv
from collections.abc import Collection, Iterable, Iterator

from duelbench.data import titles
from duelbench.data.lines import TextFile
from duelbench.data.records import Record, Table, first_records
from duelbench.data.signs import SIGNS, Layout, layout_of
from duelbench.errors import BadInput

_QUOTING = (
    "A text that holds such a sign, a line break or a quote must stand in quotes, with its own "
    "quotes doubled."
)


def table_of(file: TextFile, usual_sign: str, has_header: bool, asked: Collection[str]) -> Table:
    """Read it strictly, once ``layout_of`` has found its sign and its title."""
    layout = layout_of(file, usual_sign, has_header, asked)
    first, records = first_records(_records(file.lines(), layout), len(layout.title) + 1)
    if len(first) <= len(layout.title):
        raise BadInput("it has no rows.")
    *title, top = first
    # Some programs end every row but the header with a sign.
    is_ended = all(one.cells[len(top.cells) :] == [""] for one in layout.table[1:])
    rows = titles.below(top, records) if has_header else records
    evened = (_evened(record, top, layout.sign, is_ended) for record in rows)
    return Table(top.cells if has_header else None, evened, notes=titles.notes_on(title))


def _records(lines: Iterable[str], layout: Layout) -> Iterator[Record]:
    own: list[str] = []  # the lines of the record that is being read

    def remembered() -> Iterator[str]:
        for line in lines:
            own.append(line)
            yield line

    place, width = 1, layout.width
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

"""The rows that people put above a table's header.

In this module, ``names`` are the columns that the user has chosen by name.
"""

from collections.abc import Collection, Iterator, Sequence

from duelbench.core.wording import singular_or_plural
from duelbench.data.records import Record

#: So many of a table's first rows show where its header is.
ROWS_LOOKED_AT = 50
#: What a column of texts is most often called.
USUAL_NAME = "text"
_MOST_TITLE_ROWS = 10
_SHOWN_OF_A_TITLE = 60  # characters


def names_among(chosen_columns: Collection[str]) -> list[str]:
    """Return the columns that the user has chosen by name, and not by number."""
    return [column.strip() for column in chosen_columns if not column.isdecimal()]


def is_header(record: Record, names: Collection[str]) -> bool:
    """Return whether the record has all these names, or without any, the usual one."""
    return set(names or [USUAL_NAME]) <= {cell.strip() for cell in record.cells}


def rows_of_title(first_rows: Sequence[Record], names: Collection[str]) -> int:
    """Count the rows above the header, which is the row with those names if there is one."""
    for index, record in enumerate(first_rows[: _MOST_TITLE_ROWS + 1]):
        if not is_header(record, names):
            continue
        if names or index == 0 or _heads_sentences(record, first_rows[index + 1 :]):
            return index
    return _rows_that_look_like_a_title(first_rows)


def _heads_sentences(header: Record, rows_below: Sequence[Record]) -> bool:
    """Return whether the usual name stands mostly above sentences, and not in a list of words."""
    column = [cell.strip() for cell in header.cells].index(USUAL_NAME)
    cells = [record.cells[column] for record in rows_below if column < len(record.cells)]
    sentences = [cell for cell in cells if " " in cell.strip()]
    return len(sentences) > len(cells) / 2


def _rows_that_look_like_a_title(first_rows: Sequence[Record]) -> int:
    """Count the top rows that fill only the first column, if a wider and longer table follows."""
    first_column = min((_filled_columns(record)[0] for record in first_rows), default=0)
    for count, record in enumerate(first_rows[: _MOST_TITLE_ROWS + 1]):
        if _filled_columns(record) != [first_column]:
            rows_of_table = len(first_rows) - count
            return count if rows_of_table > count else 0
    return 0


def _filled_columns(record: Record) -> list[int]:
    return [column for column, cell in enumerate(record.cells) if cell.strip()]


def below(header: Record, records: Iterator[Record]) -> Iterator[Record]:
    """Return the records below the header, and every empty one, since those are counted."""
    return (record for record in records if record.position > header.position or record.is_empty)


def notes_on(title: Sequence[Record]) -> tuple[str, ...]:
    """Return the note that these rows were skipped, or none if there are no such rows."""
    if not title:
        return ()
    beginning = " ".join(title[0].cells).strip()[:_SHOWN_OF_A_TITLE]
    rows = f"{len(title)} {singular_or_plural('row', len(title))}"
    return (f"Skipped a title of {rows} above the header: {beginning!r}.",)

"""The rows that people put above a table's header."""

from collections.abc import Collection, Iterator, Sequence

from duelbench.data.records import Record

#: So many of a table's first rows show where its header is.
ROWS_LOOKED_AT = 50
USUAL_NAME = "text"
_MOST_TITLE_ROWS = 10


def names_among(asked: Collection[str]) -> list[str]:
    """Return the columns that the user has chosen by name, and not by number."""
    return [column.strip() for column in asked if not column.isdecimal()]


def is_header(record: Record, names: Collection[str]) -> bool:
    """Whether it has the names that the user has given, or without any, the usual one."""
    return set(names or [USUAL_NAME]) <= {cell.strip() for cell in record.cells}


def rows_of_title(first: Sequence[Record], names: Collection[str]) -> int:
    """Count the rows above the header. ``names`` are the columns that the user has named.

    The header is the row with those names. Failing that, a title is the rows that fill only
    their first cell, above a table with several columns and no fewer rows.
    """
    leading = first[: _MOST_TITLE_ROWS + 1]
    for count, record in enumerate(leading):
        if is_header(record, names) and (names or count == 0 or _heads_sentences(first, count)):
            return count
    left = min((_filled(one.cells)[0] for one in first), default=0)
    for count, record in enumerate(leading):
        if _filled(record.cells) != [left]:
            return count if len(first) > 2 * count else 0
    return 0


def _heads_sentences(first: Sequence[Record], count: int) -> bool:
    """Whether the usual name stands above sentences there, and so is no word in a list of words."""
    place = [cell.strip() for cell in first[count].cells].index(USUAL_NAME)
    cells = [cell for one in first[count + 1 :] for cell in one.cells[place : place + 1]]
    return 2 * sum(" " in cell.strip() for cell in cells) > len(cells)


def _filled(cells: Sequence[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if cell.strip()]


def below(header: Record, records: Iterator[Record]) -> Iterator[Record]:
    return (one for one in records if one.place > header.place or one.is_empty)


def notes_on(title: Sequence[Record]) -> tuple[str, ...]:
    if not title:
        return ()
    begins = " ".join(title[0].cells).strip()[:60]
    rows = f"{len(title)} row{'s' * (len(title) > 1)}"
    return (f"Skipped a title of {rows} above the header: {begins!r}.",)

"""A table as every format's reader gives it."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

#: Looking ahead stops at so many characters, since those records are all in memory.
_MOST_CHARACTERS_AHEAD = 20 * 10**6


class Unusable(str):
    """Stands in a cell that no model may be fed. It says why, and what to do.

    It is an error only in a column that the user has chosen.
    """


class Record(NamedTuple):
    """One row of a table, with all its columns."""

    #: Where it begins in the file, counted from 1 in its table's ``unit``.
    position: int
    cells: list[str]

    @property
    def is_empty(self) -> bool:
        return not "".join(self.cells).strip()

    def with_width(self, width: int) -> "Record":
        """Return it with exactly so many cells, by cutting it or adding empty ones."""
        return Record(self.position, (self.cells + [""] * width)[:width])


class Table(NamedTuple):
    """A file's columns, and its records as they are read."""

    #: The names of its columns, or None if it has no header.
    names: list[str] | None
    #: They can be read only once. Each that is not empty has a cell for every column.
    records: Iterator[Record]
    #: What a record's position counts, as a message calls it: a line, a row or an item.
    unit: str = "line"
    #: What was left out of the file, as sentences for the terminal.
    notes: tuple[str, ...] = ()


def text_of(value: Any) -> str:
    """Return a typed value, such as a number or null, as the text of a cell."""
    if isinstance(value, list | dict | bytes):
        return Unusable(f"holds a {type(value).__name__}, not text. Choose other columns.")
    return "" if value is None else str(value)


def first_records(records: Iterator[Record], most: int) -> tuple[list[Record], Iterator[Record]]:
    """Return the first records that are not empty, and all the records again.

    Where they are very long, return fewer than ``most``.
    """
    first: list[Record] = []
    empty_count = 0
    characters = 0
    for record in records:
        if record.is_empty:
            empty_count += 1
            continue
        first.append(record)
        characters += sum(map(len, record.cells))
        if len(first) == most or characters > _MOST_CHARACTERS_AHEAD:
            break
    # Empty records are only ever counted, so they need not keep their positions.
    empty_records = itertools.repeat(Record(0, []), empty_count)
    return first, itertools.chain(empty_records, first, records)

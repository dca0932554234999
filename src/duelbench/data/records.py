"""A table as every format's reader gives it."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

_MOST_CHARACTERS_AHEAD = 20 * 10**6


class Unusable(str):
    """Stands in a cell that no model may be fed. It says why, and what to do.

    It is an error only in a column that the user has chosen.
    """


class Record(NamedTuple):
    #: Where it begins in the file, counted from 1 in its table's ``unit``.
    place: int
    cells: list[str]

    @property
    def is_empty(self) -> bool:
        return not "".join(self.cells).strip()


class Table(NamedTuple):
    names: list[str] | None  # None without a header
    #: Read one after another. Each that is not empty has a cell for every column.
    records: Iterator[Record]
    unit: str = "line"
    #: What was left out of the file, as sentences for the terminal.
    notes: tuple[str, ...] = ()


def text_of(value: Any) -> str:
    if isinstance(value, list | dict | bytes):
        return Unusable(f"holds a {type(value).__name__}, not text. Choose other columns.")
    return "" if value is None else str(value)


def first_records(records: Iterator[Record], most: int) -> tuple[list[Record], Iterator[Record]]:
    """Return its first records that are not empty, and all its records again.

    Where they are very long, it returns fewer than ``most``.
    """
    first: list[Record] = []
    empty = characters = 0
    for record in records:
        if record.is_empty:
            empty += 1
            continue
        first.append(record)
        characters += sum(map(len, record.cells))
        if len(first) == most or characters > _MOST_CHARACTERS_AHEAD:
            break
    return first, itertools.chain(itertools.repeat(Record(0, []), empty), first, records)

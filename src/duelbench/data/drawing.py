"""Draw a seeded sample of rows from a workload's table or folder."""

import functools
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from duelbench.core.keys import Workload
from duelbench.core.wording import singular_or_plural
from duelbench.data import folders, tables
from duelbench.data.columns import Columns
from duelbench.data.lines import SURROGATE
from duelbench.data.records import Record, Table, Unusable, first_records
from duelbench.data.rows import Row, Rows
from duelbench.data.source import digest_of, naming_in_errors, path_of
from duelbench.errors import BadInput

#: At most so many rows are drawn from a table.
MOST_ROWS = 2000
#: Fewer are drawn from a folder or to generate from, which is far more work than an encoder's.
MOST_FILES = 500
MOST_GENERATED = 200
#: The most characters in the rows that are drawn, which are all in memory.
MOST_CHARACTERS = 200 * 10**6
_ROWS_TO_JUDGE_COLUMNS_BY = 1000
_MOST_SUFFIXES_LISTED = 8


class _Reading(NamedTuple):
    """All that decides which rows are drawn. Workloads that agree in it share one reading."""

    path: Path
    digest: str
    columns: tuple[str, ...]
    labels: str | None
    has_header: bool
    encoding: str | None
    most_rows: int
    seed: int


def rows_of(workload: Workload) -> Rows:
    """Draw a seeded sample of the workload's data, or refuse data that is not what was planned."""
    data = str(workload.data)
    digest = digest_of(data)
    if digest != workload.data_digest:
        raise BadInput(
            f"data={data} has changed since the sweep was planned, so its results would not be "
            "comparable. Put the earlier data back, or start a new sweep."
        )
    path = path_of(data)
    reading = _Reading(
        path=path,
        digest=digest,
        columns=workload.columns,
        labels=workload.labels,
        has_header=workload.header,
        encoding=workload.encoding,
        most_rows=most_rows_of(workload),
        seed=workload.seed,
    )
    with naming_in_errors(data):
        return _read(reading)


def most_rows_of(workload: Workload) -> int:
    """Return how many rows are drawn at most from the workload's data."""
    assert workload.data
    if workload.task_kind.generates:
        return MOST_GENERATED
    return MOST_FILES if path_of(workload.data).is_dir() else MOST_ROWS


@functools.lru_cache(maxsize=8)
def _read(reading: _Reading) -> Rows:
    return _read_folder(reading) if reading.path.is_dir() else _read_table(reading)


def _read_folder(reading: _Reading) -> Rows:
    if reading.columns or not reading.has_header or reading.encoding:
        raise BadInput("a folder has no columns, no header and no encoding. Leave those keys out.")
    if reading.labels not in (None, "folder"):
        raise BadInput("a file's label is the name of its subfolder. Write labels=folder.")
    folder = reading.path
    listing = folders.listing_of(folder)
    every_row = (
        Row(number, (name,), (folder / name).parent.name if reading.labels else None, size=0)
        for number, name in enumerate(listing.files, 1)
    )
    rows = _drawn(every_row, reading, origin="")
    # Only the files that were drawn are opened.
    with_sizes = tuple(
        row._replace(size=folders.size_of(folder / row.inputs[0], listing.medium))
        for row in rows.chosen
    )
    return replace(rows, chosen=with_sizes, medium=listing.medium, notes=_notes_on(listing))


def _notes_on(listing: folders.Listing) -> tuple[str, ...]:
    count = len(listing.skipped)
    if not count:
        return ()
    suffixes = ", ".join(sorted(set(listing.skipped))[:_MOST_SUFFIXES_LISTED])
    return (f"Skipped {count:,} other {singular_or_plural('file', count)}: {suffixes}.",)


def _read_table(reading: _Reading) -> Rows:
    chosen_columns = [column for column in (*reading.columns, reading.labels) if column]
    with tables.opened(reading.path, reading.encoding, reading.has_header, chosen_columns) as table:
        first_rows, records = first_records(table.records, _ROWS_TO_JUDGE_COLUMNS_BY)
        if not first_rows:
            raise BadInput("it has no rows.")
        columns = Columns(table.names, [record.cells for record in first_rows])
        try:
            if tables.is_grid(reading.path):
                columns.check_layout()
            label_column = columns.named_by("labels", reading.labels) if reading.labels else None
            text_columns = columns.of_texts(reading.columns, label_column)
        except BadInput as error:  # A skipped title or sheet may be why the columns surprise.
            raise BadInput(" ".join([str(error), *table.notes])) from None
        every_row = _TableRows(table._replace(records=records), text_columns, label_column)
        origin = f"column {' and '.join(map(columns.name, text_columns))}"
        rows = _drawn(every_row, reading, origin)
    return replace(rows, notes=(*table.notes, *every_row.notes))


class _TableRows:
    """The rows of a table that have text in the chosen columns. It counts the others."""

    def __init__(self, table: Table, text_columns: list[int], label_column: int | None) -> None:
        self._table = table
        self._text_columns = text_columns
        self._label_column = label_column
        self._empty_count = 0
        self._without_text_count = 0
        self._position_of_first_without_text = 0

    def __iter__(self) -> Iterator[Row]:
        number = 0
        for record in self._table.records:
            if record.is_empty:
                self._empty_count += 1
                continue
            number += 1
            texts = tuple(self._cell(record, column) for column in self._text_columns)
            if "".join(texts).strip():
                yield Row(number, texts, self._label_in(record), sum(map(len, texts)))
                continue
            if not self._without_text_count:
                self._position_of_first_without_text = record.position
            self._without_text_count += 1

    def _label_in(self, record: Record) -> str | None:
        if self._label_column is None:
            return None
        return self._cell(record, self._label_column).strip()

    def _cell(self, record: Record, column: int) -> str:
        """Return the text of a cell, or refuse one that no model may be fed."""
        cell = record.cells[column]
        if isinstance(cell, Unusable):
            raise BadInput(f"{self._table.unit} {record.position} {cell}")
        surrogate = None if cell.isascii() else SURROGATE.search(cell)
        if surrogate:
            raise BadInput(
                f"{self._table.unit} {record.position} holds {surrogate[0]!a}, which is only half "
                "of a character, as a text that was cut within an emoji has. Remove it."
            )
        return cell

    @property
    def notes(self) -> list[str]:
        """Sentences on the rows that were skipped, which hold only once all have been read."""
        notes = []
        if count := self._without_text_count:
            rows = singular_or_plural("row", count)
            first = f"{self._table.unit} {self._position_of_first_without_text}"
            notes.append(f"Skipped {count:,} {rows} without text, first {first}.")
        if count := self._empty_count:
            notes.append(f"Skipped {count:,} empty {singular_or_plural('row', count)}.")
        return notes


def _drawn(every_row: Iterable[Row], reading: _Reading, origin: str) -> Rows:
    """Draw rows by reservoir sampling, which gives each the same chance in a single pass."""
    generator = random.Random(reading.seed)
    most = reading.most_rows
    kept: list[Row] = []
    first = None
    total = 0
    characters = 0
    for row in every_row:
        total += 1
        if first is None:
            first = row
        if total <= most:
            kept.append(row)
            characters += row.size
        else:
            index = int(generator.random() * total)
            if index < most:
                characters += row.size - kept[index].size
                kept[index] = row
        if characters > MOST_CHARACTERS:
            raise BadInput(
                f"{len(kept):,} of its rows have over {MOST_CHARACTERS:,} characters together, "
                "which is the limit. Give fewer rows, or shorter ones."
            )
    if first is None:
        raise BadInput(f"{origin} is empty.")
    in_file_order = sorted(kept, key=lambda row: row.number)
    return Rows(tuple(in_file_order), total, first, origin)

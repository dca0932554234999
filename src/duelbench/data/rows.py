"""A seeded sample of a workload's data."""

import contextlib
import functools
import hashlib
import itertools
import json
import math
import random
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from duelbench.catalog.media import TEXT
from duelbench.core.keys import Workload
from duelbench.core.wording import singular_or_plural
from duelbench.data import folders, tables
from duelbench.data.columns import Columns
from duelbench.data.lines import LARGEST_BYTES, SURROGATE
from duelbench.data.records import Record, Table, Unusable, first_records
from duelbench.errors import BadInput

#: ``data=sample`` is the file that comes with duelbench.
SAMPLE = "sample"
#: At most so many rows are drawn from a table.
MOST_ROWS = 2000
#: Fewer are drawn from a folder or to generate from, which is far more work than an encoder's.
MOST_FILES = 500
MOST_GENERATED = 200
#: The most characters in the rows that are drawn, which are all in memory.
MOST_CHARACTERS = 200 * 10**6
_ROWS_TO_JUDGE_COLUMNS_BY = 1000
_MOST_SUFFIXES_LISTED = 8
_DIGEST_LENGTH = 16
#: So many batches are enough for a 95th percentile to be more than their maximum.
_TIMED_BATCHES = 20
_FEWEST_TIMED_ROWS = 48
#: Calibration takes a quarter of the rows, up to this many.
_MOST_CALIBRATED = 100
#: With fewer rows than this in all, calibration is refused.
FEWEST_TO_CALIBRATE = 16


class Row(NamedTuple):
    """One input of the user's, with its true label if it has one."""

    #: Counted from 1, without the header and empty rows.
    number: int
    #: A text, a pair of texts, or a file's path within its folder.
    inputs: tuple[str, ...]
    label: str | None
    #: Grows with the work that it is, whatever the model: its characters, or a clip's length.
    size: int


@dataclass(frozen=True)
class Rows:
    """The rows that were drawn from the data. Its methods return indices into ``chosen``."""

    #: In the file's order.
    chosen: tuple[Row, ...]
    #: How many rows they were drawn from.
    total: int
    #: The data's first row, whether it was drawn or not.
    first: Row
    #: Which columns of a table they are from, in words. Empty for a folder.
    origin: str
    medium: str = TEXT
    #: What was left out, as sentences for the terminal.
    notes: tuple[str, ...] = ()

    def timed(self, batches: Collection[int], seed: int, wanted: int | None = None) -> list[int]:
        """Return the rows that a race of these batch sizes times, in a seeded order.

        They are about ``wanted`` in number, and fill whole batches of every size, or with too few
        rows for that, of the largest. They are spread evenly from the shortest to the longest, so
        that few stand for all.
        """
        available = len(self.chosen)
        step = math.lcm(*batches)
        if step > available:
            step = max(batches)
        wanted = wanted or usually_timed(max(batches))
        step_count = min(math.ceil(wanted / step), available // step)
        return self._spread_over_sizes(step_count * step, seed)

    def for_calibration(self, seed: int) -> list[int]:
        """Return the rows to calibrate on, the same for any batch size, so that it is done once."""
        return self._spread_over_sizes(calibrated_of(len(self.chosen)), seed)

    def judged(self, calibrated: Iterable[int]) -> list[int]:
        """Return the rows that calibration did not see, not even in a copy."""
        seen = {self.chosen[index].inputs for index in calibrated}
        return [index for index, row in enumerate(self.chosen) if row.inputs not in seen]

    def spare(self, seed: int) -> list[int]:
        """Return the rows that no calibration sees, without copies, in a seeded order.

        No two stretches of this list have a text in common.
        """
        unseen = self.judged(self.for_calibration(seed))
        one_for_each_input = {self.chosen[index].inputs: index for index in unseen}
        indices = list(one_for_each_input.values())
        random.Random(seed).shuffle(indices)
        return indices

    def judged_for(self, workload: Workload, calibrated: Iterable[int]) -> list[int]:
        """Return the rows that agreement is judged on, under ``skip_rows`` and ``judge_rows``."""
        if not workload.skip_rows and not workload.judge_rows:
            return self.judged(calibrated)
        not_skipped = self.spare(workload.seed)[workload.skip_rows :]
        return sorted(not_skipped[: workload.judge_rows])

    def from_shortest_to_longest(self, most: int) -> list[int]:
        """Return rows of all lengths, in an order that pads each batch as far as can be.

        It begins with the shortest and the longest.
        """
        by_size = self._by_size()
        count = min(most, len(by_size))
        last_rank = len(by_size) - 1
        gaps = max(count - 1, 1)
        ascending = [by_size[step * last_rank // gaps] for step in range(count)]
        from_both_ends = zip(ascending, reversed(ascending), strict=True)
        return list(itertools.chain(*from_both_ends))[:count]

    def _spread_over_sizes(self, count: int, seed: int) -> list[int]:
        """Divide the rows by size into ``count`` equal parts, and return the middle one of each."""
        by_size = self._by_size()
        indices = [by_size[(2 * part + 1) * len(by_size) // (2 * count)] for part in range(count)]
        random.Random(seed).shuffle(indices)
        return indices

    def _by_size(self) -> list[int]:
        return sorted(range(len(self.chosen)), key=lambda index: self.chosen[index].size)


def usually_timed(batch: int) -> int:
    """Return how many rows are timed at that batch size, unless ``time_rows`` says otherwise."""
    return max(_TIMED_BATCHES * batch, _FEWEST_TIMED_ROWS)


def calibrated_of(row_count: int) -> int:
    """Return how many of so many rows calibration takes."""
    return min(row_count // 4, _MOST_CALIBRATED)


def path_of(data: str) -> Path:
    """Return the file or folder that a value of ``data`` names."""
    return Path(__file__).with_name("sample.csv") if data == SAMPLE else Path(data)


@contextlib.contextmanager
def naming_in_errors(data: str) -> Iterator[None]:
    """Begin each refusal within the block with ``data=...``, and make one of an ``OSError``."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"data={data}: {error}") from None
    except FileNotFoundError:
        raise BadInput(f"data={data}: there is no such file or folder. Has it moved?") from None
    except OSError as error:
        raise BadInput(f"data={data} cannot be read: {error.strerror or error}.") from None


def is_on_texts(workload: Workload) -> bool:
    """Return whether the workload's inputs are tokens, and not images or audio."""
    if workload.seq_len:
        return True
    return workload.data is not None and not path_of(workload.data).is_dir()


def medium_in(data: str) -> str:
    """Return whether the data is text, images or audio."""
    with naming_in_errors(data):
        path = path_of(data)
        return folders.listing_of(path).medium if path.is_dir() else TEXT


def digest_of(data: str) -> str:
    """Return a hash of the data's content, or refuse data that is missing or too large."""
    with naming_in_errors(data):
        path = path_of(data)
        state = folders.FileState.of(path)
        if path.is_dir():
            return _folder_digest(path, folders.listing_of(path))
        if state.size_bytes > LARGEST_BYTES:
            size_gb = state.size_bytes / 1e9
            raise BadInput(f"it has {size_gb:.1f} GB, and the limit is 2 GB. Give a part of it.")
        if not path.is_file():
            raise BadInput("it is not a file.")
        return _file_digest(path, state)


@functools.lru_cache(maxsize=8)
def _file_digest(path: Path, _state: folders.FileState) -> str:
    """Hash a file. Its state is only part of the cache's key, so that a change is noticed."""
    return _hash_of(path)


@functools.lru_cache(maxsize=8)
def _folder_digest(folder: Path, listing: folders.Listing) -> str:
    """Hash a folder's files, and their names too, which give the order and the labels."""
    names_and_hashes = [(name, _hash_of(folder / name)) for name in listing.files]
    return hashlib.sha256(json.dumps(names_and_hashes).encode()).hexdigest()[:_DIGEST_LENGTH]


def _hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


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
        most_rows=_most_rows(workload, path),
        seed=workload.seed,
    )
    with naming_in_errors(data):
        return _read(reading)


def _most_rows(workload: Workload, path: Path) -> int:
    if workload.task_kind.generates:
        return MOST_GENERATED
    return MOST_FILES if path.is_dir() else MOST_ROWS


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

"""A seeded sample of a workload's data."""

import contextlib
import functools
import hashlib
import itertools
import json
import math
import os
import random
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from duelbench.catalog.media import TEXT
from duelbench.core.keys import Workload
from duelbench.data import folders, tables
from duelbench.data.columns import Columns
from duelbench.data.lines import LARGEST_BYTES, SURROGATE
from duelbench.data.records import Record, Table, Unusable, first_records
from duelbench.errors import BadInput

#: ``data=sample`` is the file that comes with duelbench.
SAMPLE = "sample"
MOST_ROWS = 2000
#: Each of these is far more work than a text through an encoder.
MOST_FILES, MOST_GENERATED = 500, 200
#: Of the rows that are drawn, which are all in memory.
MOST_CHARACTERS = 200 * 10**6
_ROWS_TO_JUDGE_COLUMNS_BY = 1000
#: Enough batches for a 95th percentile to be more than their maximum.
_TIMED_BATCHES = 20
_FEWEST_TIMED_ROWS = 48
#: Calibration takes a quarter of the rows, up to this many.
_MOST_CALIBRATED, FEWEST_TO_CALIBRATE = 100, 16


class Row(NamedTuple):
    number: int  # from 1, without the header and empty rows
    inputs: tuple[str, ...]  # a text, a pair, or a file's path within its folder
    label: str | None
    size: int  # grows with the work that it is, whatever the model


class _Reading(NamedTuple):
    """The keys that say how data is read."""

    columns: tuple[str, ...]
    labels: str | None
    header: bool
    encoding: str | None


@dataclass(frozen=True)
class Rows:
    chosen: tuple[Row, ...]  # in the file's order
    total: int
    first: Row
    origin: str  # which columns of a table
    medium: str = TEXT
    #: What was left out, as sentences for the terminal.
    notes: tuple[str, ...] = ()

    def timed(self, batches: Collection[int], seed: int, wanted: int | None = None) -> list[int]:
        """The places of the rows that a race of these batch sizes times, in a seeded order.

        They are spread evenly from the shortest to the longest, so that few stand for all.
        """
        available = len(self.chosen)
        unit = math.lcm(*batches) if math.lcm(*batches) <= available else max(batches)
        wanted = wanted or usually_timed(max(batches))
        count = min(math.ceil(wanted / unit), available // unit) * unit
        return self._spread(count, seed)

    def for_calibration(self, seed: int) -> list[int]:
        """The same for any batch size, so that one calibration serves them all."""
        return self._spread(calibrated_of(len(self.chosen)), seed)

    def judged(self, calibrated: Iterable[int]) -> list[int]:
        """The places of the rows that calibration did not see, not even in a copy."""
        seen = {self.chosen[place].inputs for place in calibrated}
        return [place for place, row in enumerate(self.chosen) if row.inputs not in seen]

    def spare(self, seed: int) -> list[int]:
        """The places of the rows that no calibration sees, without copies, in a seeded order.

        No two stretches of this list have a text in common.
        """
        places = self.judged(self.for_calibration(seed))
        distinct = list({self.chosen[place].inputs: place for place in places}.values())
        random.Random(seed).shuffle(distinct)
        return distinct

    def judged_for(self, workload: Workload, calibrated: Iterable[int]) -> list[int]:
        if not (workload.skip_rows or workload.judge_rows):
            return self.judged(calibrated)
        return sorted(self.spare(workload.seed)[workload.skip_rows :][: workload.judge_rows])

    def from_shortest_to_longest(self, most: int) -> list[int]:
        """The places of rows of all lengths, in an order that pads each batch as far as can be.

        It begins with the shortest and the longest.
        """
        by_size = sorted(range(len(self.chosen)), key=lambda place: self.chosen[place].size)
        count, last = min(most, len(by_size)), len(by_size) - 1
        places = [by_size[step * last // max(count - 1, 1)] for step in range(count)]
        from_both_ends = zip(places, reversed(places), strict=True)
        return list(itertools.chain(*from_both_ends))[:count]

    def _spread(self, count: int, seed: int) -> list[int]:
        available = len(self.chosen)
        by_size = sorted(range(available), key=lambda place: self.chosen[place].size)
        places = [by_size[(2 * step + 1) * available // (2 * count)] for step in range(count)]
        random.Random(seed).shuffle(places)
        return places


def usually_timed(batch: int) -> int:
    return max(_TIMED_BATCHES * batch, _FEWEST_TIMED_ROWS)


def calibrated_of(rows: int) -> int:
    return min(rows // 4, _MOST_CALIBRATED)


def path_of(data: str) -> Path:
    return Path(__file__).with_name("sample.csv") if data == SAMPLE else Path(data)


@contextlib.contextmanager
def _named(data: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"data={data}: {error}") from None
    except FileNotFoundError:
        raise BadInput(f"data={data}: there is no such file or folder. Has it moved?") from None
    except OSError as error:
        raise BadInput(f"data={data} cannot be read: {error.strerror or error}.") from None


def is_on_texts(workload: Workload) -> bool:
    """Whether its inputs are tokens, and not images or audio."""
    return bool(workload.seq_len or (workload.data and not path_of(workload.data).is_dir()))


def medium_in(data: str) -> str:
    with _named(data):
        return folders.listing_of(path).medium if (path := path_of(data)).is_dir() else TEXT


def digest_of(data: str) -> str:
    with _named(data):
        found = os.stat(path := path_of(data))
        if path.is_dir():
            return _folder_digest(path, folders.listing_of(path))
        if (size := found.st_size) > LARGEST_BYTES:
            raise BadInput(f"it has {size / 1e9:.1f} GB, and the limit is 2 GB. Give a part of it.")
        if not path.is_file():
            raise BadInput("it is not a file.")
        return _digest(path, (size, found.st_mtime_ns, found.st_ctime_ns))


def _hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@functools.lru_cache(maxsize=8)
def _digest(path: Path, _state: object) -> str:
    return _hash_of(path)


@functools.lru_cache(maxsize=8)
def _folder_digest(folder: Path, listing: folders.Listing) -> str:
    """Of the names too, which give the order and the labels."""
    pairs = [(name, _hash_of(folder / name)) for name in listing.files]
    return hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:16]


def rows_of(workload: Workload) -> Rows:
    one, data = workload, str(workload.data)
    if (digest := digest_of(data)) != one.data_digest:
        raise BadInput(
            f"data={data} has changed since the sweep was planned, so its results would not be "
            "comparable. Put the earlier data back, or start a new sweep."
        )
    path = path_of(data)
    most = MOST_GENERATED if one.task == "generate" else MOST_FILES if path.is_dir() else MOST_ROWS
    with _named(data):
        return _read(
            path,
            digest,
            _Reading(one.columns, one.labels, one.header, one.encoding),
            most,
            one.seed,
        )


@functools.lru_cache(maxsize=8)
def _read(path: Path, _digest: str, reading: _Reading, most: int, seed: int) -> Rows:
    return (_of_folder if path.is_dir() else _of_table)(path, reading, most, seed)


def _of_folder(path: Path, reading: _Reading, most: int, seed: int) -> Rows:
    if reading.columns or not reading.header or reading.encoding:
        raise BadInput("a folder has no columns, no header and no encoding. Leave those keys out.")
    if reading.labels not in (None, "folder"):
        raise BadInput("a file's label is the name of its subfolder. Write labels=folder.")
    listing = folders.listing_of(path)
    files = (
        Row(number, (name,), reading.labels and (path / name).parent.name, 0)
        for number, name in enumerate(listing.files, 1)
    )
    found = _sampled(files, "", most, seed)
    sized = (
        row._replace(size=folders.size_of(path / row.inputs[0], listing.medium))
        for row in found.chosen
    )
    notes = []
    if skipped := listing.skipped:
        kinds = ", ".join(sorted(set(skipped))[:8])
        notes.append(f"Skipped {len(skipped):,} other file{'s' * (len(skipped) > 1)}: {kinds}.")
    return replace(found, chosen=tuple(sized), medium=listing.medium, notes=tuple(notes))


def _of_table(path: Path, reading: _Reading, most: int, seed: int) -> Rows:
    asked = [column for column in (*reading.columns, reading.labels) if column]
    with tables.opened(path, reading.encoding, reading.header, asked) as table:
        head, records = first_records(table.records, _ROWS_TO_JUDGE_COLUMNS_BY)
        if not head:
            raise BadInput("it has no rows.")
        columns = Columns(table.names, [record.cells for record in head])
        try:
            if tables.is_grid(path):
                columns.check_layout()
            label = columns.place_of("labels", reading.labels) if reading.labels else None
            places = columns.texts(reading.columns, label)
        except BadInput as error:  # a skipped title or sheet may be why the columns surprise
            raise BadInput(" ".join([str(error), *table.notes])) from None
        rows = _TableRows(table._replace(records=records), places, label)
        found = _sampled(rows, f"column {' and '.join(map(columns.name, places))}", most, seed)
    return replace(found, notes=(*table.notes, *rows.notes))


class _TableRows:
    """The rows of a table that have text in the chosen columns. It counts the others."""

    def __init__(self, table: Table, places: list[int], label: int | None) -> None:
        self._table, self._places, self._label = table, places, label
        self._empty = self._without_text = self._first_without_text = 0

    def __iter__(self) -> Iterator[Row]:
        number = 0
        for record in self._table.records:
            if record.is_empty:
                self._empty += 1
                continue
            number += 1
            texts = tuple(self._cell(record, place) for place in self._places)
            if "".join(texts).strip():
                label = None if self._label is None else self._cell(record, self._label).strip()
                yield Row(number, texts, label, sum(map(len, texts)))
            else:
                self._without_text += 1
                self._first_without_text = self._first_without_text or record.place

    def _cell(self, record: Record, place: int) -> str:
        cell = record.cells[place]
        if isinstance(cell, Unusable):
            raise BadInput(f"{self._table.unit} {record.place} {cell}")
        if not cell.isascii() and (half := SURROGATE.search(cell)):
            raise BadInput(
                f"{self._table.unit} {record.place} holds {half[0]!a}, which is only half of a "
                "character, as a text that was cut within an emoji has. Remove it."
            )
        return cell

    @property
    def notes(self) -> list[str]:
        """Only once all rows have been read."""
        notes = []
        if count := self._without_text:
            first = f"{self._table.unit} {self._first_without_text}"
            notes.append(f"Skipped {count:,} row{'s' * (count > 1)} without text, first {first}.")
        if count := self._empty:
            notes.append(f"Skipped {count:,} empty row{'s' * (count > 1)}.")
        return notes


def _sampled(rows: Iterable[Row], origin: str, most: int, seed: int) -> Rows:
    """Each row has the same chance, though their number is known only at the end."""
    chance, total, first = random.Random(seed), 0, None
    kept: list[Row] = []
    characters = 0
    for total, row in enumerate(rows, 1):
        first = first or row
        if total <= most:
            kept.append(row)
            characters += row.size
        elif (place := int(chance.random() * total)) < most:
            characters += row.size - kept[place].size
            kept[place] = row
        if characters > MOST_CHARACTERS:
            raise BadInput(
                f"{len(kept):,} of its rows have over {MOST_CHARACTERS:,} characters together, "
                "which is the limit. Give fewer rows, or shorter ones."
            )
    if first is None:
        raise BadInput(f"{origin} is empty.")
    return Rows(tuple(sorted(kept)), total, first, origin)

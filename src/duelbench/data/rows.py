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

from duelbench.data import folders, tables
from duelbench.data.columns import Columns
from duelbench.errors import BadInput
from duelbench.keys import Workload
from duelbench.media import TEXT

#: ``data=sample`` is the file that comes with duelbench.
SAMPLE = "sample"
MOST_ROWS = 2000
#: Each of these is far more work than a text through an encoder.
MOST_FILES, MOST_GENERATED = 500, 200
LARGEST_BYTES = 2 * 10**9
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


@dataclass(frozen=True)
class Rows:
    chosen: tuple[Row, ...]  # in the file's order
    total: int
    first: Row
    origin: str  # which columns of a table
    medium: str = TEXT
    skipped: tuple[str, ...] = ()  # as in a folder's listing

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
        return _read(path, digest, one.columns, one.labels, one.header, (most, one.seed))


@functools.lru_cache(maxsize=8)
def _read(
    path: Path,
    _digest: str,
    columns: tuple[str, ...],
    labels: str | None,
    header: bool,
    draw: tuple[int, int],
) -> Rows:
    """``draw`` is the most rows, and their seed."""
    if not path.is_dir():
        return _sampled(*_table(path, columns, labels, header), *draw)
    if columns or not header:
        raise BadInput("a folder has no columns and no header. Leave those keys out.")
    if labels not in (None, "folder"):
        raise BadInput("a file's label is the name of its subfolder. Write labels=folder.")
    listing = folders.listing_of(path)
    files = (
        Row(number, (name,), labels and (path / name).parent.name, 0)
        for number, name in enumerate(listing.files, 1)
    )
    found = _sampled(files, "", *draw)
    sized = (
        row._replace(size=folders.size_of(path / row.inputs[0], listing.medium))
        for row in found.chosen
    )
    return replace(found, chosen=tuple(sized), medium=listing.medium, skipped=listing.skipped)


def _table(
    path: Path, wanted: tuple[str, ...], labels: str | None, header: bool
) -> tuple[Iterable[Row], str]:
    is_separated, rows = path.suffix.lower() in tables.SEPARATED, tables.rows_in(path)
    if not header and not is_separated:
        raise BadInput("header=false applies to CSV and TSV only. Leave it out.")
    names = next(rows, None) if header else None
    if not (head := list(itertools.islice(rows, _ROWS_TO_JUDGE_COLUMNS_BY))):
        raise BadInput("it has no rows.")
    columns = Columns(names, head)
    if is_separated:
        columns.check_layout()
    label = columns.place_of("labels", labels) if labels else None
    places = columns.texts(wanted, label)

    def read() -> Iterator[Row]:
        for number, row in enumerate(itertools.chain(head, rows), 1):
            texts = tuple(row[place] for place in places)
            if nested := next((text for text in texts if isinstance(text, tables.Nested)), None):
                raise BadInput(f"row {number} holds a {nested}, not text. Choose other columns.")
            if "".join(texts).strip():
                known = None if label is None else row[label].strip()
                yield Row(number, texts, known, sum(map(len, texts)))

    return read(), f"column {' and '.join(map(columns.name, places))}"


def _sampled(rows: Iterable[Row], origin: str, most: int, seed: int) -> Rows:
    """Each row has the same chance, though their number is known only at the end."""
    chance, total, first = random.Random(seed), 0, None
    kept: list[Row] = []
    for total, row in enumerate(rows, 1):
        first = first or row
        if total <= most:
            kept.append(row)
        elif (place := int(chance.random() * total)) < most:
            kept[place] = row
    if first is None:
        raise BadInput(f"{origin} is empty.")
    return Rows(tuple(sorted(kept)), total, first, origin)

"""A file's rows as text, one after another, so that no file has to fit in memory."""

import csv
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from duelbench.errors import BadInput

Row = list[str]

LONGEST_LINE = 10**6  # characters
_CHUNK = 4096  # rows
_UNEVEN = (
    "Every row needs the same columns, separated by {}, with no title above the header. A text "
    "that holds that sign, a line break or a quote must stand in quotes, with its own doubled. "
    "If semicolons separate the columns, save it again with commas."
)


class Nested(str):
    """Stands for a list, a mapping or bytes, whose printed form no model should be fed."""


def _text_of(value: Any) -> str:
    if isinstance(value, list | dict | bytes):
        return Nested(type(value).__name__)
    return "" if value is None else str(value)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise BadInput(f"line {number} has over {LONGEST_LINE:,} characters. Split it.")
            if line.strip():
                yield number, line.removesuffix("\n")


def _plain(path: Path) -> Iterator[Row]:
    yield ["text"]
    yield from ([line] for _, line in _lines(path))


def _separated(sign: str, signs: str, path: Path) -> Iterator[Row]:
    import pandas

    as_text = {"header": None, "dtype": str, "keep_default_na": False, "encoding": "utf-8-sig"}
    try:
        # Only this engine refuses a stray quote. The other joins rows until the next one.
        with pandas.read_csv(path, sep=sign, engine="python", chunksize=_CHUNK, **as_text) as file:
            for chunk in file:
                yield from chunk.fillna("").to_numpy().tolist()
    except pandas.errors.EmptyDataError:
        return
    except (pandas.errors.ParserError, csv.Error) as error:
        raise BadInput(f"it is no table ({error}). {_UNEVEN.format(signs)}") from None


def _json_lines(path: Path) -> Iterator[Row]:
    """Not through pandas, which turns whole numbers into floats beside a missing one."""
    names: Row = []
    for number, line in _lines(path):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise BadInput(f'line {number} is no JSON object. Write one a line: {{"text": "..."}}')
        if not names:
            yield (names := list(record))
        if record.keys().isdisjoint(names):
            raise BadInput(f"line {number} has none of the first line's keys. Give all the same.")
        yield [_text_of(record.get(name)) for name in names]


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            yield file.schema_arrow.names
            for chunk in file.iter_batches(_CHUNK):
                columns = (map(_text_of, column.to_pylist()) for column in chunk.columns)
                yield from map(list, zip(*columns, strict=True))
    except pyarrow.ArrowException as error:
        raise BadInput(f"it is no Parquet file, or is cut off ({error}).") from None


#: The formats in which only the user knows whether the first row names the columns.
SEPARATED = {".csv": partial(_separated, ",", "commas"), ".tsv": partial(_separated, "\t", "tabs")}
_READERS: dict[str, Callable[[Path], Iterator[Row]]] = {
    ".txt": _plain,
    **SEPARATED,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
}


def rows_in(path: Path) -> Iterator[Row]:
    """Without the empty ones. Outside CSV and TSV, the first always names the columns."""
    if not (reader := _READERS.get(path.suffix.lower())):
        raise BadInput(f"its name does not tell its format. End it in {', '.join(_READERS)}.")
    try:
        for row in reader(path):
            if "\0" in (joined := "".join(row)):
                raise UnicodeError("it holds null characters, as UTF-16 does")
            if joined.strip():
                yield row
    except UnicodeError as error:
        raise BadInput(f"it is not UTF-8 ({error}). Save it as UTF-8.") from None

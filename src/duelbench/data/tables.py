"""A file as a table of texts, by the ending of its name."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from duelbench.data import json_tables, separated, titles, workbooks
from duelbench.data.lines import TextFile, refuse_lfs_pointer
from duelbench.data.records import Record, Table, text_of
from duelbench.errors import BadInput

_USUAL_SIGNS = {".csv": ",", ".tsv": "\t"}
_OF_TEXT = (".txt", *_USUAL_SIGNS, ".jsonl", ".ndjson", ".json")
_OF_BYTES = (".xlsx", ".parquet")
#: The formats in which only the user knows whether the first row names the columns.
_GRIDS = (*_USUAL_SIGNS, ".xlsx")
_CHUNK = 128  # rows


def _format_of(path: Path) -> str:
    is_packed = path.suffix.lower() == ".gz"
    ending = (path.with_suffix("") if is_packed else path).suffix.lower()
    if ending in _OF_TEXT or (ending in _OF_BYTES and not is_packed):
        return ending
    raise BadInput(
        f"its name does not tell its format. End it in {', '.join(_OF_TEXT)}, any of those with "
        f".gz, or in {' or '.join(_OF_BYTES)}."
    )


def is_grid(path: Path) -> bool:
    return _format_of(path) in _GRIDS


@contextlib.contextmanager
def opened(
    path: Path, encoding: str | None, has_header: bool, asked: Collection[str]
) -> Iterator[Table]:
    """``asked`` are the columns that the user has chosen, by name or by number."""
    ending, file = _format_of(path), TextFile(path, encoding)
    refuse_lfs_pointer(path)
    if not has_header and ending not in _GRIDS:
        raise BadInput("header=false applies to CSV, TSV and .xlsx only. Leave it out.")
    if encoding and ending in _OF_BYTES:
        raise BadInput(f"encoding={encoding} does not apply to {ending}. Leave it out.")
    with contextlib.ExitStack() as stack:
        if ending == ".txt":
            yield Table(["text"], _lines(file))
        elif ending in _USUAL_SIGNS:
            yield separated.table_of(file, _USUAL_SIGNS[ending], has_header, asked)
        elif ending == ".xlsx":
            yield workbooks.table_of(path, has_header, titles.names_among(asked), stack)
        elif ending == ".parquet":
            records = _parquet(path)
            yield Table(next(records).cells, records, "row")
        else:
            yield json_tables.table_of(file)


def _lines(file: TextFile) -> Iterator[Record]:
    return (Record(number, [line.rstrip("\r\n")]) for number, line in enumerate(file.lines(), 1))


def _parquet(path: Path) -> Iterator[Record]:
    """Yield the columns' names, and then the rows."""
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            yield Record(0, file.schema_arrow.names)
            number = 1
            for chunk in file.iter_batches(_CHUNK):
                columns = (map(text_of, column.to_pylist()) for column in chunk.columns)
                for cells in zip(*columns, strict=True):
                    yield Record(number, list(cells))
                    number += 1
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise BadInput(f"it is no Parquet file, or is cut off ({error}).") from None

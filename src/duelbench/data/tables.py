"""A file as a table of texts, by the ending of its name."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from duelbench.data import json_tables, separated, titles, workbooks
from duelbench.data.lines import TextFile, refuse_lfs_pointer
from duelbench.data.records import Record, Table, text_of
from duelbench.errors import BadInput

#: The sign between columns that each ending suggests.
_USUAL_SIGNS = {".csv": ",", ".tsv": "\t"}
#: Only these have an encoding, and may be packed with gzip.
_TEXT_FORMATS = (".txt", *_USUAL_SIGNS, ".jsonl", ".ndjson", ".json")
_BINARY_FORMATS = (".xlsx", ".parquet")
#: The formats in which only the user knows whether the first row names the columns.
_GRIDS = (*_USUAL_SIGNS, ".xlsx")
_PARQUET_ROWS_AT_ONCE = 128


def _format_of(path: Path) -> str:
    """Return the ending that tells the file's format: ``.csv`` for both a.csv and a.csv.gz."""
    is_packed = path.suffix.lower() == ".gz"
    unpacked = path.with_suffix("") if is_packed else path
    ending = unpacked.suffix.lower()
    if ending in _TEXT_FORMATS or (ending in _BINARY_FORMATS and not is_packed):
        return ending
    raise BadInput(
        f"its name does not tell its format. End it in {', '.join(_TEXT_FORMATS)}, any of those "
        f"with .gz, or in {' or '.join(_BINARY_FORMATS)}."
    )


def is_grid(path: Path) -> bool:
    """Return whether the file is a bare grid of cells, which does not say if it has a header."""
    return _format_of(path) in _GRIDS


@contextlib.contextmanager
def opened(
    path: Path, encoding: str | None, has_header: bool, chosen_columns: Collection[str]
) -> Iterator[Table]:
    """Yield the file as a table. ``chosen_columns`` are the user's, by name or by number."""
    ending = _format_of(path)
    refuse_lfs_pointer(path)
    if not has_header and ending not in _GRIDS:
        raise BadInput("header=false applies to CSV, TSV and .xlsx only. Leave it out.")
    if encoding and ending in _BINARY_FORMATS:
        raise BadInput(f"encoding={encoding} does not apply to {ending}. Leave it out.")

    file = TextFile(path, encoding)
    if ending == ".txt":
        yield Table(["text"], _records_of_lines(file))
    elif ending in _USUAL_SIGNS:
        yield separated.table_of(file, _USUAL_SIGNS[ending], has_header, chosen_columns)
    elif ending == ".xlsx":
        with workbooks.opened(path, has_header, titles.names_among(chosen_columns)) as table:
            yield table
    elif ending == ".parquet":
        records = _records_of_parquet(path)
        header = next(records)
        yield Table(header.cells, records, "row")
    else:
        yield json_tables.table_of(file)


def _records_of_lines(file: TextFile) -> Iterator[Record]:
    return (Record(number, [line.rstrip("\r\n")]) for number, line in enumerate(file.lines(), 1))


def _records_of_parquet(path: Path) -> Iterator[Record]:
    """Yield the columns' names, and then the rows."""
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            yield Record(0, file.schema_arrow.names)
            number = 1
            for chunk in file.iter_batches(_PARQUET_ROWS_AT_ONCE):
                columns = (map(text_of, column.to_pylist()) for column in chunk.columns)
                for cells in zip(*columns, strict=True):
                    yield Record(number, list(cells))
                    number += 1
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise BadInput(f"it is no Parquet file, or is cut off ({error}).") from None

"""Rows as CSV, which is also the form of ``results.csv``."""

import csv
import io
from collections.abc import Sequence

from duelbench.report.content.rows import COLUMNS, Row, Value

_STARTS_OF_A_FORMULA = tuple("=+-@\t\r\n")


def csv_of(rows: Sequence[Row]) -> str:
    header = list(rows[0]) if rows else COLUMNS
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row.values()) for row in rows)
    return text.getvalue()


def _inert(value: Value) -> Value:
    """Put a quote before a text that begins like a formula, which a spreadsheet would run."""
    if isinstance(value, str) and value.lstrip(" ").startswith(_STARTS_OF_A_FORMULA):
        return f"'{value}"
    return value

"""results.csv"""

import csv
import io
from collections.abc import Sequence

from duelbench.report.content.rows import COLUMNS, Row


def _inert(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{value}" if is_formula else value


def csv_of(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, rows[0] if rows else COLUMNS))
    writer.writerows(map(_inert, row.values()) for row in rows)
    return text.getvalue()

"""Which columns of a table hold the texts, and which the labels."""

import re
from collections.abc import Sequence

from duelbench.data.records import Unusable
from duelbench.data.signs import SIGNS
from duelbench.data.titles import USUAL_NAME
from duelbench.errors import BadInput

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_MOST_COLUMNS_LISTED = 20
_SHOWN_OF_A_NAME = 30  # characters


class Columns:
    """A table's columns, as its first rows show them. A column is its index, counted from 0."""

    def __init__(self, names: Sequence[str] | None, first_rows: Sequence[Sequence[str]]) -> None:
        """Take the header's names, or None if the table has no header."""
        self._has_header = names is not None
        self._first_rows = first_rows
        if names:
            self._names = [name.strip() for name in names]
        else:
            self._names = [""] * len(first_rows[0])

    def name(self, column: int) -> str:
        """Return a column as messages name it: its number from 1, and its name if it has one."""
        if not self._has_header:
            return f"{column + 1}"
        return f"{column + 1} {self._names[column][:_SHOWN_OF_A_NAME]!r}"

    def check_layout(self) -> None:
        """Refuse what a grid's reader accepts, though it plainly is not what was meant."""
        self._refuse_columns_read_as_one()
        self._refuse_title_as_header()
        self._refuse_data_as_header()

    def _refuse_columns_read_as_one(self) -> None:
        if len(self._names) > 1:
            return
        texts = [row[0] for row in self._first_rows]
        if self._has_header:
            texts.append(self._names[0])
        for sign, signs_in_words in SIGNS.items():
            if sign != "|" and all(sign in text for text in texts):
                raise BadInput(
                    f"it reads as one column, with {signs_in_words} in every row. Give every row "
                    "the same columns, with any text that holds that sign in quotes, or put one "
                    "text a line in a .txt."
                )

    def _refuse_title_as_header(self) -> None:
        first_name, *other_names = self._names
        if not self._has_header or any(other_names) or first_name == USUAL_NAME:
            return
        if any(cell.strip() for row in self._first_rows for cell in row[1:]):
            raise BadInput(
                f"its first row seems to be a title. {self._listing} Delete that row, or if it is "
                "the header, name every column."
            )

    def _refuse_data_as_header(self) -> None:
        for column, name in enumerate(self._names):
            if _NUMBER.fullmatch(name) and not self._holds_text(column):
                raise BadInput(
                    f"its first row seems to be data, not a header. {self._listing} "
                    "Add header=false, or name the columns in words."
                )

    def named_by(self, key: str, value: str) -> int:
        """Return the column that ``key=value`` names. Digits are always a number, never a name."""
        if value.isdecimal():
            matches = [column for column in range(len(self._names)) if column + 1 == int(value)]
        else:
            matches = [column for column, name in enumerate(self._names) if name == value.strip()]
        if len(matches) != 1:
            which = "several columns" if matches else "no column"
            raise BadInput(f"{key}={value} names {which}. {self._listing} Give a name or a number.")
        return matches[0]

    def of_texts(self, chosen: Sequence[str], label_column: int | None) -> list[int]:
        """Return the columns that the user has chosen, or without any, the only one with texts."""
        if not chosen:
            return [self._only_column_of_texts(label_column)]
        columns = [self.named_by("columns", value) for value in chosen]
        if label_column in columns:
            raise BadInput(f"columns and labels name the same column. {self._listing}")
        return columns

    def _only_column_of_texts(self, label_column: int | None) -> int:
        columns = [
            column
            for column, name in enumerate(self._names)
            if column != label_column and (self._holds_text(column) or name == USUAL_NAME)
        ]
        if len(columns) != 1:
            raise BadInput(
                f"it has {len(columns) or 'no'} columns of text. {self._listing} Choose one "
                "with columns=NAME, or a pair with columns=[NAME,NAME]."
            )
        return columns[0]

    def _holds_text(self, column: int) -> bool:
        """Return whether any of the column's first cells is neither empty nor a number."""
        cells = (row[column] for row in self._first_rows if not isinstance(row[column], Unusable))
        return any(cell.strip() and not _NUMBER.fullmatch(cell) for cell in cells)

    @property
    def _listing(self) -> str:
        """A sentence that lists the columns."""
        names = [self.name(column) for column in range(len(self._names))]
        if len(names) > _MOST_COLUMNS_LISTED:
            names = [*names[:_MOST_COLUMNS_LISTED], "..."]
        return f"Its columns are: {', '.join(names)}."

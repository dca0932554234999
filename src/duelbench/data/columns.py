"""Which columns of a table hold the texts, and which the labels."""

import re
from collections.abc import Sequence

from duelbench.data.records import Unusable
from duelbench.data.signs import SIGNS
from duelbench.data.titles import USUAL_NAME
from duelbench.errors import BadInput

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_MOST_LISTED = 20


class Columns:
    """Judged by the table's first rows. ``names`` is None where it has no header."""

    def __init__(self, names: Sequence[str] | None, rows: Sequence[Sequence[str]]) -> None:
        self._names = [name.strip() for name in names or [""] * len(rows[0])]
        self._has_header, self._rows = names is not None, rows

    def _holds_text(self, place: int) -> bool:
        values = (row[place] for row in self._rows if not isinstance(row[place], Unusable))
        return any(value.strip() and not _NUMBER.fullmatch(value) for value in values)

    def name(self, place: int) -> str:
        return f"{place + 1} {self._names[place][:30]!r}" if self._has_header else f"{place + 1}"

    @property
    def _listed(self) -> str:
        names = [self.name(place) for place in range(len(self._names))]
        more = ", ..." * (len(names) > _MOST_LISTED)
        return f"Its columns are: {', '.join(names[:_MOST_LISTED])}{more}."

    def check_layout(self) -> None:
        """Refuse what a grid's reader accepts, though it plainly is not what was meant."""
        first, *others = self._names
        texts = [first] * self._has_header + [row[0] for row in self._rows]
        for sign, signs in SIGNS.items():
            if not others and sign != "|" and all(sign in text for text in texts):
                raise BadInput(
                    f"it reads as one column, with {signs} in every row. Give every row the same "
                    "columns, with any text that holds that sign in quotes, or put one text a line "
                    "in a .txt."
                )
        has_other_cells = any(cell.strip() for row in self._rows for cell in row[1:])
        if self._has_header and has_other_cells and not any(others) and first != USUAL_NAME:
            raise BadInput(
                f"its first row seems to be a title. {self._listed} Delete that row, or if it is "
                "the header, name every column."
            )
        for place, name in enumerate(self._names):
            if _NUMBER.fullmatch(name) and not self._holds_text(place):
                raise BadInput(
                    f"its first row seems to be data, not a header. {self._listed} "
                    "Add header=false, or name the columns in words."
                )

    def place_of(self, key: str, wanted: str) -> int:
        """Digits are always a number, never a name."""
        if wanted.isdecimal():
            places = [int(wanted) - 1] * (1 <= int(wanted) <= len(self._names))
        else:
            places = [place for place, name in enumerate(self._names) if name == wanted.strip()]
        if len(places) != 1:
            which = "several columns" if places else "no column"
            raise BadInput(f"{key}={wanted} names {which}. {self._listed} Give a name or a number.")
        return places[0]

    def texts(self, wanted: Sequence[str], labels: int | None) -> list[int]:
        places = [self.place_of("columns", one) for one in wanted]
        if not wanted:
            others = [place for place in range(len(self._names)) if place != labels]
            places = [p for p in others if self._holds_text(p) or self._names[p] == USUAL_NAME]
            if len(places) != 1:
                raise BadInput(
                    f"it has {len(places) or 'no'} columns of text. {self._listed} Choose one "
                    "with columns=NAME, or a pair with columns=[NAME,NAME]."
                )
        if labels in places:
            raise BadInput(f"columns and labels name the same column. {self._listed}")
        return places

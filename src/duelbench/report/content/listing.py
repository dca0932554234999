"""A table as text, which the terminal, Markdown and HTML each lay out in their own way."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Listing:
    name: str  # its class in HTML
    title: str
    header: Sequence[str]
    #: A row may be short, and then its last text stands for the remaining columns. The lines of
    #: a text after its first are asides, which HTML shows smaller.
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    #: So many columns at the left hold words. The others hold numbers, and align to the right.
    text_columns: int = 2
    #: The index of the column that names setups, which get their chart's marker in HTML.
    setup_column: int | None = None

    @property
    def padded_rows(self) -> list[list[str]]:
        """The rows, with the short ones filled up by empty texts."""
        return [[*row, *[""] * (len(self.header) - len(row))] for row in self.rows]


def with_asides(text: str, *asides: str) -> str:
    """Return one entry of a row: the text, with each aside that is not empty on a line below."""
    return "\n".join([text, *filter(None, asides)])

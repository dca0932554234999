"""A table as text, which the terminal, Markdown and HTML each lay out in their own way."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Listing:
    name: str  # its class in HTML
    title: str
    header: Sequence[str]
    #: A short row ends in a text that stands for the other columns. A second line is an aside.
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    left: int = 2  # how many columns are no numbers

    @property
    def padded_rows(self) -> list[list[str]]:
        return [[*row, *[""] * (len(self.header) - len(row))] for row in self.rows]

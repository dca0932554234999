"""Which sign separates the columns of a CSV or TSV.

CleverCSV guesses it. Texts are full of such signs, so a guess that could cut them up is refused.
"""

import csv
import itertools
import re
from collections.abc import Collection
from typing import NamedTuple

from duelbench.data import titles
from duelbench.data.lines import TextFile
from duelbench.data.records import Record
from duelbench.errors import BadInput

SIGNS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes"}


class Layout(NamedTuple):
    """A file's first rows, as they read with one sign."""

    sign: str
    title: list[Record]
    table: list[Record]  # with any header
    #: Whether the rows end early, at a quote that makes no sense with this sign.
    is_broken: bool

    @property
    def width(self) -> int:
        return len(self.table[0].cells) if self.table else 0

    @property
    def is_even(self) -> bool:
        """Whether all rows have the same number of columns."""
        return self.fits and all(len(record.cells) == self.width for record in self.table)

    @property
    def fits(self) -> bool:
        """Whether all rows can be read, and none has text beyond the top row's columns."""
        beyond = (cell for record in self.table for cell in record.cells[self.width :])
        return not self.is_broken and not any(beyond)


def layout_of(file: TextFile, usual_sign: str, has_header: bool, asked: Collection[str]) -> Layout:
    """Return the layout to read it with. ``usual_sign`` is the one that its name suggests.

    ``asked`` are the columns that the user has chosen, by name or by number.
    """
    names = titles.names_among(asked)
    signs = dict.fromkeys([usual_sign, *SIGNS])
    layouts = {sign: _layout_with(file, sign, has_header, names) for sign in signs}
    usual = layouts[usual_sign]
    as_named = usual._replace(title=[], table=usual.title + usual.table)

    def has_known_header(layout: Layout) -> bool:
        return has_header and bool(layout.table) and titles.is_header(layout.table[0], names)

    if has_known_header(usual):
        # Where Excel writes semicolons, it leaves the commas in a single column unquoted.
        is_from_excel = usual.sign == "," and usual.width == 1 and layouts[";"].is_even
        return layouts[";"] if is_from_excel and not usual.fits else usual
    if as_named.width > 1 and as_named.is_even:
        return usual
    if known := list(filter(has_known_header, layouts.values())):
        return _best_scored(file, known)
    tables = [one for one in layouts.values() if _could_be_a_table(one, has_header)]
    if not tables:
        return as_named
    # Texts often hold a sign, and the names in a file's first row seldom do.
    if has_header and (untitled := [one for one in tables if not one.title]):
        return _best_scored(file, untitled)

    guess = _best_scored(file, tables)
    rivals = [one for one in tables if one is not guess]
    if guess is usual:
        is_in_doubt = any(rival.is_even for rival in rivals)
    else:
        # Texts that were cut up are refused as several columns of text, unless one is chosen.
        could_be_cut_up = not guess.is_even or set(asked) == {"1"}
        is_in_doubt = bool(rivals) or (as_named.fits and could_be_cut_up)
    if is_in_doubt:
        raise _in_doubt(guess, has_header)
    return guess


def _layout_with(file: TextFile, sign: str, has_header: bool, names: Collection[str]) -> Layout:
    reader = csv.reader(file.lines(), delimiter=sign, strict=True)
    records = (Record(reader.line_num, cells) for cells in reader)
    filled = (record for record in records if not record.is_empty)
    first: list[Record] = []
    is_broken = False
    try:
        for record in itertools.islice(filled, titles.ROWS_LOOKED_AT):
            first.append(record)
    except csv.Error:
        is_broken = True
    count = titles.rows_of_title(first, names) if has_header else 0
    return Layout(sign, first[:count], first[count:], is_broken)


def _could_be_a_table(layout: Layout, has_header: bool) -> bool:
    """Whether its sign divides the top row, and most rows unless the top one is a plain header.

    In the top row, a sign before a space or at the end is taken for punctuation.
    """
    if not layout.fits or layout.width < 2:
        return False
    if not any(re.match(r"\S", cell) for cell in layout.table[0].cells[1:]):
        return False
    divided = sum(len(record.cells) > 1 for record in layout.table)
    return (has_header and not layout.title) or 2 * divided > len(layout.table)


def _best_scored(file: TextFile, layouts: list[Layout]) -> Layout:
    """Return the layout that CleverCSV scores highest, and in a tie the first."""
    from clevercsv.detect_pattern import pattern_score
    from clevercsv.dialect import SimpleDialect

    sample = "".join(itertools.islice(filter(str.strip, file.lines()), titles.ROWS_LOOKED_AT))
    return max(layouts, key=lambda one: pattern_score(sample, SimpleDialect(one.sign, '"', "")))


def _in_doubt(guess: Layout, has_header: bool) -> BadInput:
    cure = (
        "Name the column in words, with columns=NAME."
        if has_header
        else "Put a row with the columns' names above it, and leave out header=false."
    )
    return BadInput(
        f"the {SIGNS[guess.sign]} from line {guess.table[0].place} on may separate its columns, "
        f"or belong to its texts. {cure}"
    )

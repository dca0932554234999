"""Which sign separates the columns of a CSV or TSV.

CleverCSV guesses it. Texts are full of such signs, so a guess that could cut them up is refused.
"""

import csv
import itertools
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from duelbench.data import titles
from duelbench.data.lines import TextFile
from duelbench.data.records import Record
from duelbench.errors import BadInput

#: The signs that may separate columns, and what messages call them.
SIGNS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes"}


class Layout(NamedTuple):
    """A file's first rows, as they read with one sign."""

    sign: str
    title: list[Record]
    #: The rows below the title, with any header.
    table: list[Record]
    #: Whether the rows end early, at a quote that makes no sense with this sign.
    is_broken: bool

    @property
    def width(self) -> int:
        """The number of columns in the table's top row."""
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

    def without_title(self) -> "Layout":
        """Return it with its title taken as rows of its table."""
        return self._replace(title=[], table=self.title + self.table)

    def has_header_with(self, names: Collection[str]) -> bool:
        """Return whether its table's top row has these names, or without any, the usual one."""
        return bool(self.table) and titles.is_header(self.table[0], names)


def layout_of(
    file: TextFile, usual_sign: str, has_header: bool, chosen_columns: Collection[str]
) -> Layout:
    """Return the layout to read the file with. ``usual_sign`` is the one that its name suggests.

    ``chosen_columns`` are those that the user has chosen, by name or by number.
    """
    names = titles.names_among(chosen_columns)
    usual_first = dict.fromkeys([usual_sign, *SIGNS])
    layouts = {sign: _layout_with(file, sign, has_header, names) for sign in usual_first}
    usual = layouts[usual_sign]
    at_face_value = usual.without_title()

    # The usual sign holds if it shows the header that is expected, or several even columns.
    if has_header and usual.has_header_with(names):
        return layouts[";"] if _is_one_column_from_excel(usual, layouts) else usual
    if at_face_value.width > 1 and at_face_value.is_even:
        return usual

    # Another sign holds if it shows the header that is expected.
    with_header = [layout for layout in layouts.values() if layout.has_header_with(names)]
    if has_header and with_header:
        return _best_scored(file, with_header)

    plausible = [layout for layout in layouts.values() if _could_be_a_table(layout, has_header)]
    if not plausible:
        return at_face_value
    # Texts often hold a sign, and the names in a file's first row seldom do.
    without_a_title = [layout for layout in plausible if not layout.title]
    if has_header and without_a_title:
        return _best_scored(file, without_a_title)

    guess = _best_scored(file, plausible)
    alternatives = [layout for layout in plausible if layout is not guess]
    if _is_doubtful(guess, alternatives, usual, chosen_columns):
        raise _refusal_of_a_guess(guess, has_header)
    return guess


def _layout_with(file: TextFile, sign: str, has_header: bool, names: Collection[str]) -> Layout:
    reader = csv.reader(file.lines(), delimiter=sign, strict=True)
    records = (Record(reader.line_num, cells) for cells in reader)
    filled = (record for record in records if not record.is_empty)
    first_rows: list[Record] = []
    is_broken = False
    try:
        for record in itertools.islice(filled, titles.ROWS_LOOKED_AT):
            first_rows.append(record)
    except csv.Error:
        is_broken = True
    title_rows = titles.rows_of_title(first_rows, names) if has_header else 0
    return Layout(sign, first_rows[:title_rows], first_rows[title_rows:], is_broken)


def _is_one_column_from_excel(usual: Layout, layouts: Mapping[str, Layout]) -> bool:
    """Return whether it is a single column whose commas are unquoted.

    Excel saves one so in the countries where it separates columns by semicolons.
    """
    return usual.sign == "," and usual.width == 1 and not usual.fits and layouts[";"].is_even


def _could_be_a_table(layout: Layout, has_header: bool) -> bool:
    """Return whether its sign divides the top row, and most rows unless that is a plain header.

    In the top row, a sign before a space or at the end is taken for punctuation.
    """
    if not layout.fits or layout.width < 2:
        return False
    if not any(re.match(r"\S", cell) for cell in layout.table[0].cells[1:]):
        return False
    if has_header and not layout.title:
        return True
    divided_rows = [record for record in layout.table if len(record.cells) > 1]
    return len(divided_rows) > len(layout.table) / 2


def _best_scored(file: TextFile, layouts: list[Layout]) -> Layout:
    """Return the layout that CleverCSV scores highest, and in a tie the first."""
    from clevercsv.detect_pattern import pattern_score
    from clevercsv.dialect import SimpleDialect

    filled_lines = (line for line in file.lines() if line.strip())
    sample = "".join(itertools.islice(filled_lines, titles.ROWS_LOOKED_AT))
    return max(
        layouts, key=lambda layout: pattern_score(sample, SimpleDialect(layout.sign, '"', ""))
    )


def _is_doubtful(
    guess: Layout, alternatives: list[Layout], usual: Layout, chosen_columns: Collection[str]
) -> bool:
    """Return whether another sign could be meant, or the guess could cut texts up unnoticed."""
    if guess is usual:
        return any(layout.is_even for layout in alternatives)
    if alternatives:
        return True
    # Texts that were cut up evenly are refused as several columns of text, unless one is chosen.
    could_be_cut_up = not guess.is_even or set(chosen_columns) == {"1"}
    return usual.without_title().fits and could_be_cut_up


def _refusal_of_a_guess(guess: Layout, has_header: bool) -> BadInput:
    if has_header:
        cure = "Name the column in words, with columns=NAME."
    else:
        cure = "Put a row with the columns' names above it, and leave out header=false."
    return BadInput(
        f"the {SIGNS[guess.sign]} from line {guess.table[0].position} on may separate its columns, "
        f"or belong to its texts. {cure}"
    )

"""The rows that were drawn from the data, and which are timed, calibrated on and judged."""

import itertools
import math
import random
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from duelbench.catalog.media import TEXT
from duelbench.core.keys import Workload

#: So many batches are enough for a 95th percentile to be more than their maximum.
_TIMED_BATCHES = 20
_FEWEST_TIMED_ROWS = 48
#: Calibration takes a quarter of the rows, up to this many.
_MOST_CALIBRATED = 100
#: With fewer rows than this in all, calibration is refused.
FEWEST_TO_CALIBRATE = 16


class Row(NamedTuple):
    """One input of the user's, with its true label if it has one."""

    #: Counted from 1, without the header and empty rows.
    number: int
    #: A text, a pair of texts, or a file's path within its folder.
    inputs: tuple[str, ...]
    label: str | None
    #: Grows with the work that it is, whatever the model: its characters, or a clip's length.
    size: int


@dataclass(frozen=True)
class Rows:
    """The rows that were drawn from the data. Its methods return indices into ``chosen``."""

    #: In the file's order.
    chosen: tuple[Row, ...]
    #: How many rows they were drawn from.
    total: int
    #: The data's first row, whether it was drawn or not.
    first: Row
    #: Which columns of a table they are from, in words. Empty for a folder.
    origin: str
    medium: str = TEXT
    #: What was left out, as sentences for the terminal.
    notes: tuple[str, ...] = ()

    def timed(self, batches: Collection[int], seed: int, wanted: int | None = None) -> list[int]:
        """Return the rows that a race of these batch sizes times, in a seeded order.

        They are about ``wanted`` in number, and fill whole batches of every size, or with too few
        rows for that, of the largest. They are spread evenly from the shortest to the longest, so
        that few stand for all.
        """
        available = len(self.chosen)
        step = math.lcm(*batches)
        if step > available:
            step = max(batches)
        wanted = wanted or usually_timed(max(batches))
        step_count = min(math.ceil(wanted / step), available // step)
        return self._spread_over_sizes(step_count * step, seed)

    def requested(self, count: int, seed: int, among: Sequence[int] | None = None) -> list[int]:
        """Return the rows of so many requests, in a seeded order, from all rows or ``among`` these.

        However few they are, they hold short and long rows in the data's own proportions.
        """
        return self._spread_over_sizes(count, seed, among)

    def for_calibration(self, seed: int) -> list[int]:
        """Return the rows to calibrate on, the same for any batch size, so that it is done once."""
        return self._spread_over_sizes(calibrated_of(len(self.chosen)), seed)

    def judged(self, calibrated: Iterable[int]) -> list[int]:
        """Return the rows that calibration did not see, not even in a copy."""
        seen = {self.chosen[index].inputs for index in calibrated}
        return [index for index, row in enumerate(self.chosen) if row.inputs not in seen]

    def spare(self, seed: int) -> list[int]:
        """Return the rows that no calibration sees, without copies, in a seeded order.

        No two stretches of this list have a text in common.
        """
        unseen = self.judged(self.for_calibration(seed))
        one_for_each_input = {self.chosen[index].inputs: index for index in unseen}
        indices = list(one_for_each_input.values())
        random.Random(seed).shuffle(indices)
        return indices

    def judged_for(self, workload: Workload, calibrated: Iterable[int]) -> list[int]:
        """Return the rows that agreement is judged on, under ``skip_rows`` and ``judge_rows``."""
        if not workload.skip_rows and not workload.judge_rows:
            return self.judged(calibrated)
        not_skipped = self.spare(workload.seed)[workload.skip_rows :]
        return sorted(not_skipped[: workload.judge_rows])

    def from_shortest_to_longest(self, most: int) -> list[int]:
        """Return rows of all lengths, in an order that pads each batch as far as can be.

        It begins with the shortest and the longest.
        """
        by_size = self._by_size()
        count = min(most, len(by_size))
        last_rank = len(by_size) - 1
        gaps = max(count - 1, 1)
        ascending = [by_size[step * last_rank // gaps] for step in range(count)]
        from_both_ends = zip(ascending, reversed(ascending), strict=True)
        return list(itertools.chain(*from_both_ends))[:count]

    def _spread_over_sizes(
        self, count: int, seed: int, among: Sequence[int] | None = None
    ) -> list[int]:
        """Divide the rows by size into ``count`` equal parts, and return the middle one of each."""
        by_size = self._by_size(among)
        indices = [by_size[(2 * part + 1) * len(by_size) // (2 * count)] for part in range(count)]
        random.Random(seed).shuffle(indices)
        return indices

    def _by_size(self, among: Sequence[int] | None = None) -> list[int]:
        return sorted(among or range(len(self.chosen)), key=lambda index: self.chosen[index].size)


def usually_timed(batch: int) -> int:
    """Return how many rows are timed at that batch size, unless ``time_rows`` says otherwise."""
    return max(_TIMED_BATCHES * batch, _FEWEST_TIMED_ROWS)


def calibrated_of(row_count: int) -> int:
    """Return how many of so many rows calibration takes."""
    return min(row_count // 4, _MOST_CALIBRATED)


def spare_of(row_count: int) -> int:
    """Return how many of so many different rows calibration leaves to be judged."""
    return row_count - calibrated_of(row_count)

"""What became of each candidate. A later stage's word replaces an earlier one's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from duelbench.cells import Cell
from duelbench.decision import CONFIRMED, Candidate
from duelbench.report import digits
from duelbench.results import Estimate
from duelbench.tuning.choosing import Ranked
from duelbench.tuning.figures import unmeasured
from duelbench.tuning.shortlist import Seen

Key = tuple[str, int, str]

_CLEARLY = 1.05


def key_of(cell: Cell) -> Key:
    """The same in every stage, though each has rows of its own."""
    return cell.setup.id, cell.workload.batch, cell.workload.padding


class Ledger:
    def __init__(self, left_out: Iterable[tuple[Cell, str]]) -> None:
        self._entries = {key_of(cell): unmeasured(cell, why) for cell, why in left_out}
        self._seen: dict[Key, Seen] = {}

    def drop(self, cell: Cell, why: str, run_id: str = "") -> None:
        self._entries[key_of(cell)] = replace(unmeasured(cell, why), run_id=run_id)

    def saw(self, seen: Iterable[Seen]) -> None:
        self._seen = {key_of(one.cell): one for one in seen}

    def confirmed(self, finalists: Iterable[Ranked]) -> None:
        self._entries |= {key_of(one.cell): one.candidate for one in finalists}

    def beside(self, finalists: Sequence[Ranked]) -> list[Candidate]:
        """All but these: earlier finalists, then the search's by speed, then the untimed."""
        final = {key_of(one.cell) for one in finalists}
        entries = {key: one for key, one in self._entries.items() if key not in final}
        best = max((one.score for one in self._seen.values() if one.is_plausible), default=None)
        searched = [
            replace(one.candidate, why=_why(one, best))
            for key, one in sorted(self._seen.items(), key=lambda pair: -pair[1].score)
            if key not in final and key not in entries
        ]
        earlier = [one for one in entries.values() if one.stage == CONFIRMED]
        return [*earlier, *searched, *(one for one in entries.values() if not one.stage)]


def _why(one: Seen, best: float | None) -> str:
    if best and best > _CLEARLY * one.score:
        return f"it was {digits.factor(Estimate(best / one.score))} slower than the search's best"
    return one.doubt or "it was near the search's best, but got no place in the confirming race"

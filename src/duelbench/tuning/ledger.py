"""What became of each candidate. A later stage's word replaces an earlier one's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from duelbench.core.cells import Cell
from duelbench.core.decision import CONFIRMED, Candidate
from duelbench.core.results import Estimate
from duelbench.report.content import digits
from duelbench.stats.limits import Limit
from duelbench.tuning.candidates import Key, family_of, key_of
from duelbench.tuning.choosing import Ranked
from duelbench.tuning.figures import unmeasured
from duelbench.tuning.shortlist import Seen

#: On the pick's lead over a candidate from the search, whose rough speed has no interval.
#: Beyond it, the candidate is said to be slower.
_NEARLY_AS_FAST = Limit.on_slowdown(0.05)


class Ledger:
    def __init__(self, left_out: Iterable[tuple[Cell, str]]) -> None:
        self._entries: dict[Key, Candidate] = {}
        self._seen: dict[Key, Seen] = {}
        self._disagreeing: set[str] = set()
        #: Those that failed in some stage, or were never started.
        self.dropped_cells: list[Cell] = []
        self.notes: list[str] = []
        for cell, why in left_out:
            self.drop(cell, why)

    @property
    def searched_cells(self) -> list[Cell]:
        """Those that were timed in the search, or as variants."""
        return [one.cell for one in self._seen.values()]

    def entry_of(self, cell: Cell) -> Candidate:
        return self._entries[key_of(cell)]

    def drop(self, cell: Cell, why: str, run_id: str = "", *, rejected: bool = False) -> None:
        self._entries[key_of(cell)] = replace(
            unmeasured(cell, why), run_id=run_id, rejected=rejected
        )
        self.dropped_cells.append(cell)

    def saw(self, seen: Iterable[Seen]) -> None:
        self._seen = {key_of(one.cell): one for one in seen}

    def confirmed(self, finalists: Iterable[Ranked]) -> None:
        for one in finalists:
            self._entries[key_of(one.cell)] = one.candidate
            if any(miss.is_of_agreement for miss in one.misses):
                self._disagreeing.add(family_of(one.cell.setup))

    def beside(self, finalists: Sequence[Ranked]) -> list[Candidate]:
        """All but these: earlier finalists, then the search's by speed, then the untimed."""
        self.confirmed(finalists)
        final = {key_of(one.cell) for one in finalists}
        entries = {key: one for key, one in self._entries.items() if key not in final}
        first, scale = finalists[0], self._speedup_per_score(finalists)
        speedup_of_the_pick = None if first.misses else first.candidate.speedup
        searched = [
            self._lost_in_the_search(one, scale, speedup_of_the_pick)
            for key, one in sorted(self._seen.items(), key=lambda pair: -pair[1].score)
            if key not in final and key not in entries
        ]
        earlier = [one for one in entries.values() if one.stage == CONFIRMED]
        return [*earlier, *searched, *(one for one in entries.values() if not one.stage)]

    def _speedup_per_score(self, finalists: Sequence[Ranked]) -> float | None:
        """The search's scores are rough, so they are placed beside a finalist's confirmed speed."""
        for finalist in finalists:
            scores = [s.score for s in self._seen.values() if s.cell.setup == finalist.cell.setup]
            if scores and finalist.candidate.speedup:
                return finalist.candidate.speedup / max(scores)
        return None

    def _lost_in_the_search(
        self, one: Seen, scale: float | None, speedup_of_the_pick: float | None
    ) -> Candidate:
        speedup = one.score * scale if scale else one.candidate.speedup
        lead = speedup_of_the_pick / speedup if speedup and speedup_of_the_pick else 1
        if family_of(one.cell.setup) in self._disagreeing:
            why, rejected = "it runs the files of a finalist whose agreement fell short", True
        elif not _NEARLY_AS_FAST.allows(lead) and "agreement" not in one.over:
            why, rejected = f"it was {digits.factor(Estimate(lead))} slower than the pick", False
        elif one.doubt:
            why, rejected = one.doubt, True
        else:
            why, rejected = "it may be as good, but the confirming race had no place for it", False
        return replace(one.candidate, speedup=speedup, why=why, rejected=rejected)

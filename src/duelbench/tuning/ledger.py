"""What became of each candidate. A later stage's word replaces an earlier one's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from duelbench.cells import Cell
from duelbench.decision import CONFIRMED, Candidate
from duelbench.report import digits
from duelbench.results import Estimate
from duelbench.tuning.candidates import Key, family_of, key_of
from duelbench.tuning.choosing import Ranked
from duelbench.tuning.figures import unmeasured
from duelbench.tuning.shortlist import Seen

_CLEARLY = 1.05


class Ledger:
    def __init__(self, left_out: Iterable[tuple[Cell, str]]) -> None:
        self._entries = {key_of(cell): unmeasured(cell, why) for cell, why in left_out}
        self._seen: dict[Key, Seen] = {}
        self._disagreeing: set[str] = set()

    def drop(self, cell: Cell, why: str, run_id: str = "") -> None:
        self._entries[key_of(cell)] = replace(unmeasured(cell, why), run_id=run_id)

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
        first = finalists[0]
        own = max(
            (s.score for s in self._seen.values() if s.cell.setup == first.cell.setup), default=0
        )
        # The search's figures are rough, so they are only placed beside the confirmed one.
        scale = first.candidate.speedup / own if own and first.candidate.speedup else 1
        searched = [
            replace(
                one.candidate,
                speedup=one.score * scale,
                why=self._why(one, own * (not first.misses)),
            )
            for key, one in sorted(self._seen.items(), key=lambda pair: -pair[1].score)
            if key not in final and key not in entries
        ]
        earlier = [one for one in entries.values() if one.stage == CONFIRMED]
        return [*earlier, *searched, *(one for one in entries.values() if not one.stage)]

    def _why(self, one: Seen, score_of_the_pick: float) -> str:
        if (lead := score_of_the_pick / one.score) > _CLEARLY:
            return f"it was {digits.factor(Estimate(lead))} slower than the pick"
        if family_of(one.cell.setup) in self._disagreeing:
            return "it runs the files of a finalist whose agreement fell short"
        return one.doubt or "it may be as good, but the confirming race had no place for it"

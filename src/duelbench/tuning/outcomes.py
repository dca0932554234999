"""What became of each candidate that is not in the deciding race, and why."""

from collections.abc import Sequence
from dataclasses import replace

from duelbench.core.cells import Cell
from duelbench.core.decision import CONFIRMED, Candidate
from duelbench.core.results import Estimate
from duelbench.data.drawing import most_rows_of
from duelbench.data.rows import spare_of
from duelbench.report.content import digits
from duelbench.tuning import figures, guesses, naming, proof
from duelbench.tuning.choosing import Ranked
from duelbench.tuning.findings import Trial
from duelbench.tuning.standings import Standings, Status

#: A rough speed has no interval. It is called slower than the pick's beyond this factor.
_SLOWER = 1.05
_WHY_UNTRIED = {
    Status.NO_GRAPH: "its engine, or the float32 graph that it would be made from, has failed",
    Status.DISAGREES: "a setup that rounds alike changed too many answers",
    Status.TOO_COARSE: "a like setup's KL divergence was too far over the limit",
    Status.NO_TRIAL: "of setups that round alike only one is judged, and few rows allow few kinds",
    Status.ON_HOLD: "the recipe before it did not call for it",
}
_WHY_OPEN = {
    Status.UNBUILT: "there was no time to build it",
    Status.UNTIMED: "there was no time to race it",
    Status.UNJUDGED: "there was no time to judge enough of its answers",
    Status.PROVEN: "there was no time to confirm it",
}


class Outcomes:
    def __init__(self, standings: Standings, finalists: Sequence[Ranked]) -> None:
        """``finalists`` are those of the deciding race, with any pick first."""
        self._standings = standings
        self._job = standings.job
        self._finalist_ids = {one.cell.id for one in finalists}
        self._pick_merit = None if finalists[0].misses else standings.merit(finalists[0].cell)
        self._open_ids = {cell.id for cell in standings.contenders}
        if standings.best:
            self._open_ids.add(standings.best.id)
        # Scores are rough, so they are placed beside a finalist's confirmed speed.
        self._speedup_per_score = next(
            (
                one.candidate.speedup / standings.score(one.cell)
                for one in finalists
                if one.candidate.speedup and standings.findings[one.cell].timing
            ),
            1.0,
        )

    def candidates(self) -> list[Candidate]:
        """Return earlier finalists, then the timed ones by speed, then those never timed."""
        standings = self._standings
        cells = [
            cell
            for cell in self._job.every_cell
            if cell.id not in self._finalist_ids
            and (
                cell.id in standings.findings.cells
                or cell.id in self._open_ids
                or not standings.is_variant(cell)
            )
        ]
        tried = sorted(
            map(self._candidate_of, cells),
            key=lambda one: (
                one.stage != CONFIRMED,
                -(one.speedup or 0),
                -(one.hoped_speedup or 0),
            ),
        )
        left_out = [
            replace(
                naming.unmeasured(Cell(self._job.shapes[0], setup), self._job.baseline), why=why
            )
            for setup, why in self._job.left_out
        ]
        return [*tried, *left_out]

    def _candidate_of(self, cell: Cell) -> Candidate:
        standings = self._standings
        found = standings.findings[cell]
        status = standings.status(cell)
        if found.confirmed and found.confirmed.rejected:
            return found.confirmed
        speedup = standings.score(cell) * self._speedup_per_score
        trial = standings.trial_of(cell)
        if found.timing:
            candidate = replace(found.timing.figures, speedup=speedup)
            if trial:
                candidate = figures.with_agreement(candidate, trial.readings)
        else:
            candidate = naming.unmeasured(cell, self._job.baseline)
        candidate = replace(candidate, run_id=found.run_id)

        if found.refusal or found.failure:
            return replace(candidate, why=found.refusal or found.failure, rejected=True)
        if not found.timing:
            candidate = replace(candidate, hoped_speedup=speedup)
        if cell.id in self._open_ids:
            return replace(candidate, why=_WHY_OPEN[status], is_open=True)
        if not found.timing:
            why = _WHY_UNTRIED.get(status, "not even a hopeful guess at its speed beats the best")
            return replace(candidate, why=why)
        if trial and status is Status.DISAGREES:
            return replace(candidate, why=self._why_it_failed(candidate, trial), rejected=True)
        why, is_rejected = self._why_a_timed_cell_lost(cell, status)
        return replace(candidate, why=why, rejected=is_rejected)

    def _why_it_failed(self, candidate: Candidate, trial: Trial) -> str:
        wishes = self._job.wishes
        if trial.missed == proof.KL:
            miss = figures.too_divergent(candidate, wishes.max_kl)
        elif trial.missed == proof.NEIGHBOURS:
            miss = figures.too_few_neighbours(candidate, wishes.min_neighbours)
        else:
            risk = self._job.trials.looks[-1].risk
            most_rows = spare_of(most_rows_of(self._job.shapes[0]))
            miss = figures.too_unlike(candidate, wishes.min_agreement, risk, most_rows)
        return (
            miss.text
            if miss
            else f"{self._job.spare_rows:,} rows are too few to show its agreement"
        )

    def _why_a_timed_cell_lost(self, cell: Cell, status: Status) -> tuple[str, bool]:
        """Return the reason, and whether it is one for which the cell's speed does not count."""
        standings = self._standings
        misses = standings.seeming_misses(cell)
        if "p99" in misses:
            return "its slowest requests were over the limit for the p99, without waiting", True
        lead = self._pick_merit / standings.merit(cell) if self._pick_merit else 1
        if lead > _SLOWER and status is not Status.DISAGREES:
            if self._job.wishes.max_p99_ms:
                return f"it would hold about {1 / lead:.0%} of the pick's rate", False
            return f"it was {digits.factor(Estimate(lead))} slower than the pick", False
        if status in _WHY_UNTRIED:
            return _WHY_UNTRIED[status], True
        if "memory" in misses:
            return "its memory was near the limit, or over it", True
        if "first token" in misses:
            return "its first token was over the limit", True
        if "p95" in misses:
            return "its slowest calls were over the limit for the p95", True
        if standings.lead(cell) * guesses.CLOSE <= 1:
            return "it was slower than the finalists", status is not Status.PROVEN
        return "it may be as good, but the confirming race had no place for it", False

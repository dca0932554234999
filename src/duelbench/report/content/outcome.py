"""Who won a race, or why nobody did.

The tag ``standing`` says ``tie`` for every cell that the leader was not proven to beat.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from duelbench.core.cells import grouped
from duelbench.core.results import Estimate, Result
from duelbench.report.content import wording
from duelbench.report.content.wording import CellFinding, Finding
from duelbench.stats.intervals import EXACTLY_ONE, quotient_of
from duelbench.stats.standings import ALONE, TIED, WINNER

#: How the leader may stand against a cell that it has not beaten.
_AGAINST = {
    Finding.TIE: "a tie with",
    Finding.CLOSE: "too close to call against",
    Finding.PROBABLY_FASTER: "probably faster than",
    Finding.UNCLEAR: "unclear against",
    Finding.NOT_COMPARED: "not compared with",
}
_GRAVEST_FIRST = (Finding.TIE, Finding.NOT_COMPARED, Finding.UNCLEAR, Finding.PROBABLY_FASTER)


@dataclass(frozen=True)
class Outcome:
    """The front of one race.

    A filter may hide some of the race's cells. Then there may be no leader, or one that has not
    won although no other cell is listed here.
    """

    leader: Result | None
    #: The cells that the leader has not beaten, each with how the leader stands against it.
    unbeaten: list[CellFinding] = field(default_factory=list)

    @property
    def obstacle(self) -> Finding | None:
        """The gravest finding that keeps the leader from winning. Too close counts as a tie."""
        findings = {finding for finding, _ in self.unbeaten}
        if Finding.CLOSE in findings:
            findings.add(Finding.TIE)
        return next((finding for finding in _GRAVEST_FIRST if finding in findings), None)

    @property
    def is_won(self) -> bool:
        return self.leader is not None and self.leader.standing == WINNER and not self.unbeaten

    @property
    def is_unopposed(self) -> bool:
        """Whether the leader is the only cell that finished."""
        return self.leader is not None and self.leader.standing == ALONE and not self.unbeaten

    @property
    def is_contested(self) -> bool:
        """Whether there is something to say of the leader against other cells."""
        return self.is_won or bool(self.unbeaten)

    @property
    def doubts(self) -> list[str]:
        """A phrase for each cell that the leader has not beaten."""
        return [f"{_AGAINST[finding]} {other.label}" for finding, other in self.unbeaten]


def outcomes_of(results: Sequence[Result]) -> dict[tuple[str, str], Outcome]:
    """Return the outcome of each race, by ``Result.race``."""
    races = grouped(results, lambda result: result.race)
    return {key: _outcome_of(race) for key, race in races.items()}


def _outcome_of(race: Sequence[Result]) -> Outcome:
    front = [result for result in race if result.standing in (WINNER, TIED, ALONE)]
    # Older sweeps stored no leader, so any cell at the front may be it.
    may_lead = [result for result in front if result.race_leader in ("", result.label)]
    if not may_lead:
        return Outcome(None)
    leader = max(may_lead, key=_speed)
    unbeaten = [
        CellFinding(_finding_against(leader, other), other)
        for other in front
        if other is not leader
    ]
    return Outcome(leader, unbeaten)


def _speed(result: Result) -> float:
    return result.speedup.value if result.speedup else result.timed.throughput


def _finding_against(leader: Result, other: Result) -> Finding:
    """Return how the leader stands against a cell that it has not beaten."""
    if other.race_leader:
        lead = other.race_leader_speedup
    elif other.speedup:
        lead = _lead_through_baseline(leader, other)
    else:  # an older sweep whose baseline failed
        return Finding.UNCLEAR
    finding = wording.finding_of(lead, other.margin)
    if finding is Finding.FASTER:  # proven of these two, but a winner among many needs more
        return Finding.PROBABLY_FASTER
    if finding in (Finding.SLOWER, Finding.PROBABLY_SLOWER):
        return Finding.UNCLEAR
    return finding


def _lead_through_baseline(leader: Result, other: Result) -> Estimate | None:
    """Return the leader's speed-up over the other cell, for sweeps that did not store it."""
    of_leader, of_other = (
        EXACTLY_ONE if wording.is_baseline(result) else wording.paired_speedup(result)
        for result in (leader, other)
    )
    if of_leader is None or of_other is None:
        return None
    return quotient_of(of_leader, of_other)

"""Who won a race, or why nobody did.

The tag ``standing`` says ``tie`` for every cell that the leader was not proven to beat.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from duelbench.core.cells import grouped
from duelbench.core.results import Estimate, Result
from duelbench.report.content import wording
from duelbench.report.content.wording import CLOSE, NOT_COMPARED, PROBABLY_FASTER, TIE, UNCLEAR

_AGAINST = {
    TIE: "a tie with",
    CLOSE: "too close to call against",
    PROBABLY_FASTER: "probably faster than",
    UNCLEAR: "unclear against",
    NOT_COMPARED: "not compared with",
}


@dataclass(frozen=True)
class Outcome:
    leader: Result | None
    #: The rivals that it has not beaten, each with how the leader stands against it.
    unbeaten: list[tuple[str, Result]] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """``winner``, ``alone``, or the finding that keeps the leader from winning."""
        findings = {TIE if found == CLOSE else found for found, _ in self.unbeaten}
        gravest = (f for f in (TIE, NOT_COMPARED, UNCLEAR, PROBABLY_FASTER) if f in findings)
        standing = self.leader.standing if self.leader else "tie"
        return next(gravest, "" if standing == "tie" else standing)  # a filter may hide rivals

    @property
    def is_contested(self) -> bool:
        return self.kind not in ("", "alone")

    @property
    def doubts(self) -> list[str]:
        return [f"{_AGAINST[found]} {rival.label}" for found, rival in self.unbeaten]


def outcomes_of(results: Sequence[Result]) -> dict[tuple[str, str], Outcome]:
    return {key: _outcome(race) for key, race in grouped(results, lambda r: r.race).items()}


def _outcome(race: Sequence[Result]) -> Outcome:
    front = [result for result in race if result.standing in ("winner", "tie", "alone")]
    leaders = [result for result in front if result.race_leader in ("", result.label)]
    if not (leader := max(leaders, key=_speed, default=None)):
        return Outcome(None)
    return Outcome(leader, [(_finding(leader, r), r) for r in front if r is not leader])


def _speed(result: Result) -> float:
    return result.speedup.value if result.speedup else result.timed.throughput


def _finding(leader: Result, rival: Result) -> str:
    if not (rival.race_leader or rival.speedup):  # an older sweep whose baseline failed
        return UNCLEAR
    lead = rival.race_leader_speedup if rival.race_leader else _through_baseline(leader, rival)
    found = wording.finding(lead, rival.margin)
    return {"faster": PROBABLY_FASTER}.get(found, UNCLEAR if "slower" in found else found)


def _through_baseline(leader: Result, rival: Result) -> Estimate | None:
    """For sweeps that stored no lead. The far ends of both intervals err on the wide side."""
    sides = [
        Estimate(1, 1, 1) if result.verdict == "baseline" else wording.paired_speedup(result)
        for result in (leader, rival)
    ]
    if sides[0] is None or sides[1] is None:
        return None
    ends = zip(sides[0][1:], sides[1].inverse[1:], strict=True)
    return Estimate(
        sides[0].value / sides[1].value, *(one and two and one * two for one, two in ends)
    )

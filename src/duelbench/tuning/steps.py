"""Which step is most worth taking next: to build, to time, or to judge more rows.

A contender is worth the logarithm of how far it may beat the best so far, for each second that it
would take to prove it. The next step is that of the one which is worth most. Only when time runs
short does one that has been timed go before one that is merely hoped to be faster.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.core.abilities import declaration_of, is_exact
from duelbench.core.cells import Cell
from duelbench.tuning import guesses, sizes
from duelbench.tuning.job import Job
from duelbench.tuning.proof import kind_of
from duelbench.tuning.standings import Standings, Status

#: Builds from a warm cache take no time, and say nothing of those that are still to come.
_QUICKEST_PACE = 0.5
#: A lead includes the doubt of a short race. Beyond this one, a timed cell is faster despite it.
_CLEAR_LEAD = guesses.CLOSE**2


@dataclass(frozen=True)
class Step:
    #: What its cells wait for: UNBUILT, UNTIMED or UNJUDGED.
    status: Status
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Prospect:
    """A contender, and about what each part of its way to being proven would take."""

    cell: Cell
    status: Status
    lead: float  # the most by which it may beat the best so far
    build_s: float
    time_s: float
    #: If it passes at the first chance, and if it takes as many rows as it well may.
    least_judge_s: float
    most_judge_s: float

    @property
    def least_s(self) -> float:
        return self.build_s + self.time_s + self.least_judge_s

    @property
    def most_s(self) -> float:
        return self.build_s + self.time_s + self.most_judge_s

    @property
    def worth(self) -> float:
        return math.log(self.lead) / self.most_s


def next_step(standings: Standings, seconds: float) -> Step | None:
    """Return the step to take, or None if no contender could be proven in so many seconds."""
    prospects = [one for one in prospects_of(standings) if one.least_s <= seconds]
    if not prospects:
        return None
    first = _first_of(prospects, seconds)
    if first.status is Status.UNBUILT:
        return Step(Status.UNBUILT, _to_build_together(prospects, standings.job))

    untimed = [one for one in prospects if one.status is Status.UNTIMED]
    # A trial is of one shape, so the best shape is found first.
    has_untimed_shapes = any(one.cell.setup.id == first.cell.setup.id for one in untimed)
    if first.status is Status.UNJUDGED and not has_untimed_shapes:
        return Step(Status.UNJUDGED, [first.cell])
    cells = [one.cell for one in untimed]
    while len(cells) > 1 and sizes.for_a_short_race(cells, standings).seconds > seconds:
        cells.pop()
    return Step(Status.UNTIMED, cells)


def _first_of(prospects: Sequence[Prospect], seconds: float) -> Prospect:
    """Return the one that is worth most, unless it may take the last chance of a surer gain."""
    most_worth = prospects[0]
    timed_faster = [
        one for one in prospects if one.status is Status.UNJUDGED and one.lead > _CLEAR_LEAD
    ]
    if most_worth.status is Status.UNJUDGED or not timed_faster:
        return most_worth
    is_time_for_both = most_worth.most_s + timed_faster[0].least_s <= seconds
    return most_worth if is_time_for_both else timed_faster[0]


def _to_build_together(prospects: Sequence[Prospect], job: Job) -> list[Cell]:
    """Give each lane a build, and fill the time until the longest ends with further ones.

    Other graphs of the same engine may take as long again as one more race would for itself.
    """
    lanes = job.lanes
    unbuilt = _one_of_each_kind([one for one in prospects if one.status is Status.UNBUILT])
    chosen = unbuilt[:lanes]
    idle_s = lanes * max(one.build_s for one in chosen) - sum(one.build_s for one in chosen)
    saved_s = lanes * sizes.effort_for(job).checked_calls * job.item_s
    for one in unbuilt[lanes:]:
        setup = one.cell.setup
        shares_an_export = (
            declaration_of(setup).is_exported and setup.framework == chosen[0].cell.setup.framework
        )
        if one.build_s <= idle_s + (saved_s if shares_an_export else 0):
            chosen.append(one)
            idle_s -= one.build_s
    return [one.cell for one in chosen]


def _one_of_each_kind(prospects: Sequence[Prospect]) -> list[Prospect]:
    """Keep the first of each kind, since what becomes of it tells much about the others."""
    by_kind: dict[str, Prospect] = {}
    for one in prospects:
        by_kind.setdefault(kind_of(one.cell.setup), one)
    return list(by_kind.values())


def prospects_of(standings: Standings) -> list[Prospect]:
    """Return the contenders, the one that is worth most first."""
    prospects = [_prospect_of(cell, standings) for cell in standings.contenders]
    return sorted(prospects, key=lambda one: -one.worth)


def _prospect_of(cell: Cell, standings: Standings) -> Prospect:
    status = standings.status(cell)
    build_s = time_s = least_judge_s = most_judge_s = 0.0
    if status is Status.UNBUILT:
        build_s = guesses.build_s(cell.setup, standings.job.task) * _pace_of_builds(standings)
    if status is not Status.UNJUDGED:
        time_s = sizes.for_a_short_race([cell], standings).seconds
    if not is_exact(cell.setup):
        trials = standings.job.trials
        least_judge_s = _judge_s(cell, trials.fewest_rows, standings)
        trial = standings.trial_of(cell)
        most_rows = trials.likely_rows(trial.readings if trial else {}, standings.job.wishes)
        most_judge_s = _judge_s(cell, most_rows, standings)
    lead = standings.lead(cell) * guesses.CLOSE
    return Prospect(cell, status, lead, build_s, time_s, least_judge_s, most_judge_s)


def _pace_of_builds(standings: Standings) -> float:
    """Return how many times as long as guessed the builds have taken so far."""
    taken_s = guessed_s = 0.0
    for cell in standings.job.cells:
        if standings.findings[cell].build_s and not standings.findings[cell].failure:
            taken_s += standings.findings[cell].build_s or 0
            guessed_s += guesses.build_s(cell.setup, standings.job.task)
    return max(taken_s / guessed_s, _QUICKEST_PACE) if guessed_s else 1


def _judge_s(cell: Cell, rows: int, standings: Standings) -> float:
    """Return the seconds to get the cell's trial to so many rows, or at least to its next look."""
    trial = standings.trial_of(cell)
    done = trial.rows if trial else 0
    if done < standings.job.spare_rows:
        rows = max(rows, standings.job.trials.look_after(done).rows)
    known_of_reference = max((one.rows for one in standings.findings.trials.values()), default=0)
    reference_s = max(rows - known_of_reference, 0) * standings.item_s(quickest_exact(standings))
    own_s = max(rows - done, 0) * standings.item_s(standings.job.undivided(cell))
    return sizes.ready_s_of(cell, standings) + own_s + reference_s


def quickest_exact(standings: Standings) -> Cell:
    """Return the cell that gives the reference's answers soonest."""
    exact = [
        cell
        for cell in standings.proven
        if is_exact(cell.setup) and cell.setup.mode != "compile"  # which is slow to get ready
        if not standings.job.has_more_instances(cell)
    ]
    return max([standings.job.plain, *exact], key=standings.score)


def seconds_to_finish(standings: Standings) -> float:
    """Return about what it takes to confirm the best so far, and to hand the winner over."""
    cells = sizes.with_baselines(standings.finalists, standings)
    confirming_s = sizes.for_confirming(cells, standings).seconds
    return confirming_s + sizes.seconds_under_load(standings) + guesses.HANDOVER_S


def seconds_to_settle(standings: Standings) -> float:
    """Return about what it would take to try every contender, and to finish after that."""
    prospects = _one_of_each_kind(prospects_of(standings))
    lanes = standings.job.lanes
    trying_s = sum(one.build_s / lanes + one.time_s + one.most_judge_s for one in prospects)
    longest_build_s = max((one.build_s for one in prospects), default=0)
    return trying_s + longest_build_s + seconds_to_finish(standings)

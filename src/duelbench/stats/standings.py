"""Who won a race: the values of the tag ``standing``, and how a cell gets one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from duelbench.core.results import Result, Sample
from duelbench.stats import paired
from duelbench.stats.verdicts import FASTER, verdict

#: The leader, where it is faster than every other cell.
WINNER = "winner"
#: Each cell that the leader is not shown to be faster than, and the leader if there is any such.
TIED = "tie"
#: A cell that the leader is shown to be faster than.
BEHIND = "behind"
#: The only cell of its race that finished.
ALONE = "alone"


def with_standings(race: Sequence[Result], samples: Mapping[str, Sequence[Sample]]) -> list[Result]:
    """Return the results of a race, with a standing for each that finished.

    ``samples`` are by the cell's id.
    """
    finished = [result for result in race if result.timing]
    if len(finished) < 2:
        return [replace(result, standing=ALONE) if result.timing else result for result in race]

    leader = finished[paired.leader_of([samples[result.cell_id] for result in finished])]
    ranked = {
        result.cell_id: _against_leader(result, leader, samples, len(finished))
        for result in finished
        if result is not leader
    }
    is_tied = any(result.standing == TIED for result in ranked.values())
    ranked[leader.cell_id] = replace(
        leader, standing=TIED if is_tied else WINNER, race_leader=leader.label
    )
    return [ranked.get(result.cell_id, result) for result in race]


def _against_leader(
    result: Result, leader: Result, samples: Mapping[str, Sequence[Sample]], finished_cells: int
) -> Result:
    sides = samples[result.cell_id], samples[leader.cell_id]
    method = paired.Method.of(result, leader)
    lead_among_all = paired.speedup(*sides, method.among(finished_cells))
    return replace(
        result,
        standing=BEHIND if verdict(lead_among_all, result.margin) == FASTER else TIED,
        race_leader=leader.label,
        race_leader_speedup=paired.speedup(*sides, method) if paired.took_turns(*sides) else None,
    )

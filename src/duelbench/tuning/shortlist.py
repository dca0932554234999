"""What the search has seen of each cell, and which of them go on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from duelbench.core.cells import Cell, grouped
from duelbench.core.decision import SEARCHED, Candidate, Wishes
from duelbench.core.results import Estimate, percent_of
from duelbench.report.content import digits, likeness
from duelbench.stats.limits import Fit, Limit
from duelbench.tuning.candidates import family_of, key_of
from duelbench.tuning.figures import Stage, agreement_of, candidate_of, neighbours_of

#: The upper end of a p95 usually lies this far above the figure.
_ROOM_FOR_A_P95 = 1.2
#: A short search cannot order two cells that are closer than this.
_CLOSE = 1.15
_MOST_LOSSY = 3


@dataclass(frozen=True)
class Seen:
    cell: Cell
    candidate: Candidate
    #: Its speed-up over plain PyTorch at the first shape. If that failed in the search, it is over
    #: the first setup that did not, and the candidate has no speed-up.
    score: float
    item_s: float
    ready_s: float  # what it costs to get a worker this far
    #: By how many times it seems to miss each limit, where it does.
    over: dict[str, float]

    @property
    def doubt(self) -> str:
        one = self.candidate
        if "agreement" in self.over:
            if neighbours := likeness.of_neighbours(one):
                cosine = percent_of(one.agreement or 0)
                return f"its agreement was {cosine}%, and it kept {neighbours}"
            return (
                f"its agreement was {percent_of(one.agreement or 0)}% on {one.agreement_rows} rows"
            )
        if "memory" in self.over:
            return f"its {digits.if_known(one.peak_memory_mb)} MB were near the limit, or over it"
        return "its slowest calls were too near the limit for the p95, or over it" * bool(self.over)


def seen_in(stage: Stage, wishes: Wishes, anchor: Seen | None = None) -> list[Seen]:
    """The race's first cell is plain PyTorch, or else the ``anchor`` from an earlier race."""
    if anchor:
        first_score, is_over_plain = anchor.score, anchor.candidate.speedup is not None
    else:
        first_score, is_over_plain = 1, next(iter(stage.cells.values())) in stage.timed
    found = []
    for cell in stage.timed:
        result, lead = stage.results[cell.id], stage.speedup(cell, stage.timed[0])
        assert lead, "two cells that were timed have a ratio"
        score = first_score * lead.value
        speedup = Estimate(score) if is_over_plain else None
        one = replace(candidate_of(cell, stage, speedup, wishes), stage=SEARCHED)
        p95_ms = float(np.percentile([call.latency_ms for call in stage.samples[cell.id]], 95))
        over = _seeming_misses(one, p95_ms, wishes)
        ready_s = (result.load_s or 0) + (result.prepare_s or 0)
        item_s = 1 / (result.timed.items_per_s or 1)
        found.append(Seen(cell, one, score, item_s, ready_s, over))
    return found


def _seeming_misses(one: Candidate, p95_ms: float, wishes: Wishes) -> dict[str, float]:
    """Return by how many times the candidate seems to miss each limit, where it does."""
    over = {}
    if not one.lossless and (shortfall := _shortfall(one, wishes)):
        over["agreement"] = shortfall
    for name, high, most in (
        ("memory", one.peak_memory_high_mb or np.inf, wishes.max_memory_mb),
        ("p95", p95_ms * _ROOM_FOR_A_P95, wishes.max_p95_ms),
    ):
        if most and not Limit.at_most(most).allows(high):
            over[name] = Limit.at_most(most).times_beyond(high)
    return over


def _shortfall(one: Candidate, wishes: Wishes) -> float | None:
    """Return by how many times even the upper ends miss --min-agreement or --min-neighbours."""
    shortfalls = [
        limit.times_beyond(figure.high)
        for figure, limit in (
            (agreement_of(one), Limit.at_least(wishes.min_agreement)),
            (neighbours_of(one), Limit.at_least(wishes.min_neighbours or 0)),
        )
        if figure and figure.high and limit.judge(figure) is Fit.MISSES
    ]
    return max(shortfalls, default=None)


def best_first(seen: Collection[Seen], ignoring: Collection[str] = ()) -> list[Seen]:
    """Those that seem to fit, by speed; then the nearest misses. Wrong answers come last."""

    def order(one: Seen) -> tuple[bool, float, float]:
        over = [times for limit, times in one.over.items() if limit not in ignoring]
        return "agreement" in one.over, max(over, default=1), -one.score

    return sorted(seen, key=order)


def leaders_of(seen: Collection[Seen], wishes: Wishes) -> list[Seen]:
    """Whose threads and batches are worth varying. A smaller batch may yet meet the limits."""
    ignoring = ("p95", "memory") if wishes.goal == "throughput" else ("p95",)
    best = best_first(seen, ignoring)[:2]
    return [one for one in best if one.score * _CLOSE >= best[0].score]


def finalists_of(
    seen: Collection[Seen], baseline_id: str, wishes: Wishes
) -> tuple[list[Seen], list[Seen]]:
    """In the order of their claim on the time. Also the lossless ones to fall back on.

    The second lossy one is of another engine, which may agree where the first does not.
    """
    if not (best := best_first([one for one in seen if one.cell.setup.id != baseline_id])):
        return [], []
    families = [same[0] for same in grouped(best, lambda one: family_of(one.cell.setup)).values()]
    lossless = [one for one in families if one.candidate.lossless][:2]
    cut = families.index(lossless[0]) if lossless else None
    if not (lossy := [one for one in families[:cut] if "agreement" not in one.over]):
        return [*(lossless or families[:1]), *_variants(best)], []
    if seems_to_agree(lossy[0], seen, wishes):
        lossy = [one for one in lossy if one.score * _CLOSE**2 >= lossy[0].score]
    fronts = [same[0] for same in grouped(lossy, lambda one: one.cell.setup.framework).values()][:2]
    lossy = [*fronts, *(one for one in lossy if one not in fronts)][:_MOST_LOSSY]
    close = [one for one in lossless if one.score * _CLOSE**2 >= lossy[0].score]
    return [lossy[0], *close[:1], *lossy[1:2], *_variants(best), *lossy[2:]], lossless


def seems_to_agree(one: Seen, seen: Collection[Seen], wishes: Wishes) -> bool:
    """Whether even the search's few rows put its agreement above the limit.

    They say too little of an embedder's neighbours, which are easier to keep among few rows.
    """
    if one.candidate.lossless or wishes.min_neighbours:
        return one.candidate.lossless
    same = (s.candidate for s in seen if family_of(s.cell.setup) == family_of(one.cell.setup))
    limit = Limit.at_least(wishes.min_agreement)
    return any(limit.allows(candidate.agreement_low or 0) for candidate in same)


def _variants(best: Sequence[Seen]) -> list[Seen]:
    """The leader's files run in another way, where the search could not tell which is better."""
    setup = best[0].cell.setup
    scores = {key_of(one.cell)[1:]: one.score for one in best if one.cell.setup == setup}
    return [
        one
        for one in best
        if one.cell.setup != setup
        and family_of(one.cell.setup) == family_of(setup)
        and one.score * _CLOSE >= scores.get(key_of(one.cell)[1:], np.inf)
    ][:1]


def second_shape_of(leader: Seen, seen: Collection[Seen], wishes: Wishes) -> list[Seen]:
    """The next smaller batch, in case a limit is missed after all; else one that came close."""
    own = [one for one in seen if one.cell.setup == leader.cell.setup and one is not leader]
    if wishes.max_p95_ms or wishes.max_memory_mb:
        smaller = [one for one in own if one.cell.workload.batch < leader.cell.workload.batch]
        return sorted(smaller, key=lambda one: -one.cell.workload.batch)[:1]
    return [one for one in best_first(own) if one.score * _CLOSE >= leader.score][:1]

"""From the search to a decision: confirm the best, choose, and write the pick to a folder."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from duelbench.core.cells import Cell, grouped
from duelbench.core.decision import BASELINE, Candidate, Decision
from duelbench.core.keys import Setup
from duelbench.core.results import Result
from duelbench.measure.workers.process import Failure
from duelbench.report.content import digits, explanation
from duelbench.stats.verdicts import FASTER, verdict
from duelbench.tuning import loads, steps
from duelbench.tuning.choosing import Ranked, ranked, without_a_pick
from duelbench.tuning.figures import Stage
from duelbench.tuning.outcomes import Outcomes
from duelbench.tuning.search import Search
from duelbench.tuning.standings import Standings

_MOST_CAUSES = 3
#: What a resumed tune takes to load the model again, beside its steps.
_LOADING_S = 30

#: Hands a decision's pick over, given its cell and its result, and returns the decision with that.
#: It raises ``Failure`` if the setup is at fault.
HandOver = Callable[[Decision, Cell, Result], Decision]


@dataclass(frozen=True)
class Decided:
    decision: Decision
    #: The race that its figures are from.
    stage: Stage


def decide(search: Search, hand_over: HandOver, stage: Stage | None = None) -> Decided:
    """Search, confirm and hand over. Whenever the best falls through, go on with the rest.

    ``stage`` is a confirming race from before. It stands for as long as it holds the best.
    """
    has_raced_in_overtime = False
    while True:
        search.take_steps()
        best = search.standings.best
        is_late = search.clock.left_s < 0
        if stage is None or (best and best.id not in stage.cells and not has_raced_in_overtime):
            has_raced_in_overtime = is_late and stage is not None
            stage = search.confirm()
        if search.job.wishes.max_p99_ms:
            stage = loads.with_capacities(search, stage)

        finalists = _ranked_in(stage, search.standings)
        undecided = _why_undecided(stage, finalists, search.standings)
        if undecided:
            finalists = without_a_pick(finalists)
        elif _record(finalists, search):
            continue
        decision = _decision_of(finalists, undecided, stage, search.standings)
        if not decision.pick:
            return Decided(decision, stage)
        cell = finalists[0].cell
        if stage.capacities and loads.confirm(search, cell):
            continue  # with its new figures
        try:
            return Decided(hand_over(decision, stage.raced[cell.id], stage.results[cell.id]), stage)
        except Failure as failure:
            refusal = f"it could not be handed over ({failure.reason})"
            search.bench.say(f"  {refusal}")
            search.findings.update(cell, refusal=refusal)
            search.save()


def _ranked_in(stage: Stage, standings: Standings) -> list[Ranked]:
    job = standings.job
    findings = {key: standings.findings[cell] for key, cell in stage.cells.items()}
    refusals = {key: found.refusal for key, found in findings.items() if found.refusal}
    return ranked(stage, job.baseline, job.wishes, refusals)


def _record(finalists: Sequence[Ranked], search: Search) -> bool:
    """Add the finalists' figures to the findings. Return whether that has put any of them out."""
    has_put_out = False
    for one in finalists:
        before = search.findings[one.cell].confirmed
        has_put_out |= one.candidate.rejected and not (before and before.rejected)
        search.findings.update(one.cell, confirmed=one.candidate)
    search.save()
    return has_put_out


def _why_undecided(stage: Stage, finalists: Sequence[Ranked], standings: Standings) -> str | None:
    """Say why the race can settle nothing, for want of a measurement. Return None if it can."""
    job = standings.job
    plain = [one for one in finalists if one.cell.setup.id == job.baseline.id]
    if not any(one.cell in stage.timed for one in plain):
        causes = _causes([one.candidate for one in plain])
        return f"{BASELINE} itself was not timed in the confirming race. {causes}"

    # Plain PyTorch with other threads or instances is a rival only where the keys leave no other.
    has_other_setups = bool(job.rivals or job.left_out)

    def is_rival(one: Candidate) -> bool:
        return one.in_words != BASELINE if has_other_setups else one.setup != job.baseline.label

    everyone = [*(one.candidate for one in finalists), *Outcomes(standings, finalists).candidates()]
    # One that a guess has ruled out says nothing either way.
    rivals = [one for one in everyone if is_rival(one) and (one.is_open or not one.hoped_speedup)]
    if not rivals or any(one.stage and not one.is_open for one in rivals):
        return None
    return f"no rival of {BASELINE} was timed and judged. {_causes(rivals)}"


def _causes(candidates: Sequence[Candidate]) -> str:
    """Return a sentence for each of the commonest reasons why these were not measured."""
    by_cause = grouped(candidates, lambda one: one.why).values()
    sentences = []
    for first, *alike in sorted(by_cause, key=len, reverse=True)[:_MOST_CAUSES]:
        more = f" and {digits.count(len(alike), 'other')}" if alike else ""
        sentences.append(f"For {first.name}{more}: {first.why}.")
    return " ".join(sentences)


def _decision_of(
    finalists: Sequence[Ranked], undecided: str | None, stage: Stage, standings: Standings
) -> Decision:
    job = standings.job
    first = finalists[0]
    candidates = [one.candidate for one in finalists] + Outcomes(standings, finalists).candidates()
    if job.recuts_rows:
        candidates = [replace(candidate, lossless=False) for candidate in candidates]
    seconds_to_settle = 0 if first.misses else loads.seconds_to_confirm(first.candidate.capacity)
    if any(candidate.is_open for candidate in candidates):
        seconds_to_settle += steps.seconds_to_settle(standings)
    minutes_to_settle = None
    if seconds_to_settle:
        minutes_to_settle = math.ceil((_LOADING_S + seconds_to_settle) / 60)
    notes = [*job.notes, *_caveats(first, stage.results[first.cell.id])]
    if any(timing.is_remembered for _, timing in standings.timed):
        notes.append("Rough speeds were taken over from an earlier tune of this job today.")
    pick = None
    if not first.misses:
        pick = replace(candidates.pop(0), why_faster=_why_faster(first, stage, job.baseline))
    return Decision(
        model=job.plain.workload.model,
        wishes=job.wishes,
        pick=pick,
        others=tuple(candidates),
        undecided=undecided,
        minutes_to_settle=minutes_to_settle,
        notes=tuple(notes),
    )


def _why_faster(pick: Ranked, stage: Stage, baseline: Setup) -> str | None:
    """Say where the pick saves its time over plain PyTorch, if it is faster and was profiled."""
    result, speed = stage.results[pick.cell.id], pick.candidate.speed
    if not speed or verdict(speed, result.margin) != FASTER:
        return None
    for plain in stage.results.values():
        if plain.setup == baseline.label and explanation.can_compare(result, plain):
            return explanation.sentence_on(result, plain, speed.value, "the pick")
    return None


def _caveats(finalist: Ranked, result: Result) -> list[str]:
    """Return the sentences that qualify the figures of the pick, or of the nearest miss."""
    workload, capacity = finalist.cell.workload, finalist.candidate.capacity
    caveats = []
    if result.cut_rows:
        limit = f"seq_len={workload.seq_len}" if workload.seq_len else "The model's own limit"
        rows = digits.count(int(result.cut_rows), "row")
        caveats.append(f"{limit} cuts {rows}. So will predict.py.")
    if not workload.data:
        inputs = f"{workload.seq_len} random tokens" if workload.seq_len else "seeded noise"
        caveats.append(f"Without data, calls were timed on {inputs}.")
    if result.contended or (capacity and any(load.was_disturbed for load in capacity.loads)):
        caveats.append("Other programs used the CPU during timing. Stop them, and tune again.")
    return caveats

"""Turn the confirming race into a decision, and write its pick to a folder."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from duelbench.core.cells import Cell
from duelbench.core.decision import Candidate, Decision, StoredRace
from duelbench.core.results import Result
from duelbench.deploy.handing import Handover, hand_over
from duelbench.errors import DuelbenchError
from duelbench.measure.workers.process import Failure
from duelbench.report.content import digits
from duelbench.report.content.decision import recommendation
from duelbench.sweep.runner import near
from duelbench.tuning.choosing import ranked, without_a_pick
from duelbench.tuning.course import Course
from duelbench.tuning.figures import Stage
from duelbench.tuning.rivals import why_undecided


def decide_and_hand_over(
    course: Course, stage: Stage, races: tuple[StoredRace, ...], folder: Path
) -> tuple[Decision, Handover | None]:
    """Pick among the finalists of ``stage``, and write the pick to ``folder``, if there is one.

    A pick whose script fails its check gives way to the next finalist.
    """
    course.deadline.ready_by = math.inf  # handing over is never cut off
    undecided = why_undecided(course, stage)
    refusals: dict[str, str] = {}  # why a cell cannot be handed over, by its id
    while True:
        decision, cell = _decide(course, stage, undecided, refusals)
        decision = replace(decision, races=races)
        pick = decision.pick
        if pick is None:
            return decision, None

        course.stages.say(f"Writing {pick.name} to {near(folder)}, and checking its script")
        result = stage.results[cell.id]
        figures = recommendation.figures_in_words(pick)
        try:
            handover = hand_over(cell, result, course.pool, folder, figures)
        except Failure as failure:
            refusals[cell.id] = f"it could not be handed over ({failure.reason})"
            course.stages.say(f"  {refusals[cell.id]}")
            continue
        except DuelbenchError as error:  # the folder's fault, so another pick would fail too
            course.stages.conclude(decision)
            raise type(error)(
                f"{error}\nThe decision is kept, for `duelbench report`. "
                f"To write {pick.name} elsewhere: duelbench export {result.run_id} DIR"
            ) from None

        handed_over = replace(
            decision,
            pick=replace(pick, verified_against=handover.verified_against),
            notes=(*decision.notes, handover.checked_in_words, *handover.notes),
            output=near(folder),
        )
        return handed_over, handover


def _decide(
    course: Course, stage: Stage, undecided: str | None, refusals: Mapping[str, str]
) -> tuple[Decision, Cell]:
    """Return the decision, and the cell of its pick or else of its nearest miss."""
    field = course.field
    finalists = ranked(stage, field.baseline, field.wishes, refusals)
    if undecided:
        finalists = without_a_pick(finalists)
    best = finalists[0]

    candidates: list[Candidate] = [finalist.candidate for finalist in finalists]
    candidates += course.ledger.beside(finalists)
    if field.feed.readings.get("recut_rows"):
        # Where seq_len changes the rows, not even float32 gives the model's own answers.
        candidates = [replace(candidate, lossless=False) for candidate in candidates]
    pick = None if best.misses else candidates.pop(0)

    caveats = _caveats(best.cell, stage.results[best.cell.id])
    decision = Decision(
        model=field.space.workload.model,
        wishes=field.wishes,
        pick=pick,
        others=tuple(candidates),
        undecided=undecided,
        notes=(*field.notes, *course.ledger.notes, *caveats),
    )
    return decision, best.cell


def _caveats(cell: Cell, result: Result) -> list[str]:
    """Return the sentences that qualify the figures of the pick, or of the nearest miss."""
    workload = cell.workload
    caveats = []
    if result.cut_rows:
        limit = f"seq_len={workload.seq_len}" if workload.seq_len else "The model's own limit"
        rows = digits.count(int(result.cut_rows), "row")
        caveats.append(f"{limit} cuts {rows}. So will predict.py.")
    if not workload.data:
        inputs = f"{workload.seq_len} random tokens" if workload.seq_len else "seeded noise"
        caveats.append(f"Without data, calls were timed on {inputs}.")
    if result.contended:
        caveats.append("Other programs used the CPU during timing. Stop them, and tune again.")
    return caveats

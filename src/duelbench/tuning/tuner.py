"""One ``tune`` from its arguments to its decision."""

import contextlib
import math
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from rich.console import Console

from duelbench.core.cells import Cell
from duelbench.core.decision import DECISION, Candidate, Decision, StoredRace, Wishes
from duelbench.core.results import Result
from duelbench.deploy.handing import Handover, hand_over
from duelbench.deploy.target import free_folder
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.measure.host import lock
from duelbench.measure.measuring import open_pool
from duelbench.measure.workers.process import Failure
from duelbench.report.content import digits, places, recommendation
from duelbench.report.render import terminal
from duelbench.sweep import starting
from duelbench.sweep.progress import Narrator
from duelbench.sweep.runner import near, ui_command
from duelbench.sweep.streams import outliving_readers
from duelbench.tuning.choosing import Ranked, ranked, without_a_pick
from duelbench.tuning.confirming import confirmed
from duelbench.tuning.course import Course
from duelbench.tuning.field import field_of
from duelbench.tuning.figures import Stage
from duelbench.tuning.ledger import Ledger
from duelbench.tuning.model_logging import with_logged_model
from duelbench.tuning.rivals import why_undecided
from duelbench.tuning.schedule import Schedule
from duelbench.tuning.search import searched
from duelbench.tuning.space import Space, space_of
from duelbench.tuning.stages import Stages, new_home


@outliving_readers()
def tune(
    options: Namespace, wishes: Wishes, spent_s: float = 0, output: TextIO | None = None
) -> Decision:
    started = time.monotonic() - spent_s
    target = None if options.output is None else free_folder(options.output)
    space = space_of(options.arguments, options.config_dir, wishes)
    planned, settings = space.planned, space.planned.plan.settings
    opening = starting.opening_of(planned, options.typed)
    clock = Schedule(started, wishes.minutes * 60)
    with (
        new_home(planned) as home,
        starting.in_environment(planned.secrets),
        _turn_on_the_machine(space, clock),
        open_pool(settings, Narrator(), home) as pool,
    ):
        if target and home.is_relative_to(target):
            raise BadInput(f"--output {options.output} would hold the sweeps. Name another folder.")
        pool.is_hurried = True
        (stages := Stages(planned, opening, home, pool, started)).say("Loading plain PyTorch")
        pool.start([Cell(space.workload, space.baseline)])
        opening.open_store()
        field = field_of(space, wishes, pool)
        clock.started += field.download_s
        course = Course(field, pool, clock, stages, Ledger(field.left_out))
        stage = confirmed(course, searched(course))
        decision, handover = _decided(course, stage, stages.races, target or home / "deploy")
    error = None
    if handover:
        decision = with_logged_model(decision, handover, opening)
        error = _add_to_folder(decision, handover.folder, stages.sweeps[-1].folder)
    stages.conclude(decision)
    console = terminal.console_for(output or sys.stdout)
    terminal.print_run_ids(console, list(stage.results.values()))
    _print(console, decision, handover, stages, opening.uri)
    if error:
        raise error
    return decision


@contextlib.contextmanager
def _turn_on_the_machine(space: Space, clock: Schedule) -> Iterator[None]:
    """Waiting for another sweep does not count against --minutes."""

    def waiting(device: str, _: Path) -> None:
        print(f"Waiting for another sweep to finish timing on {device}.", file=sys.stderr)

    asked, devices = time.monotonic(), lock.devices_of([space.baseline, *space.setups])
    with lock.holding(devices, space.planned.plan.settings.lock_dir, waiting):
        clock.started += time.monotonic() - asked
        yield


def _decided(
    course: Course, stage: Stage, races: tuple[StoredRace, ...], folder: Path
) -> tuple[Decision, Handover | None]:
    """A pick whose script fails its check gives way to the next."""
    field, stages, course.deadline.ready_by = course.field, course.stages, math.inf
    refused: dict[str, str] = {}
    undecided = why_undecided(course, stage)

    def as_told(one: Candidate) -> Candidate:
        """Where ``seq_len`` changes the rows, not even float32 gives the model's own answers."""
        return replace(one, lossless=False) if field.feed.readings.get("recut_rows") else one

    while True:
        finalists = ranked(stage, field.baseline, field.wishes, refused)
        first, *rest = finalists = without_a_pick(finalists) if undecided else finalists
        others = [one.candidate for one in (finalists if first.misses else rest)]
        result = stage.results[first.cell.id]
        decision = Decision(
            model=field.space.workload.model,
            wishes=field.wishes,
            pick=None if first.misses else as_told(first.candidate),
            others=tuple(map(as_told, (*others, *course.ledger.beside(finalists)))),
            undecided=undecided,
            notes=(*field.notes, *course.ledger.notes, *_remarks(first, result)),
            races=races,
        )
        if first.misses:
            return decision, None
        stages.say(f"Writing {first.candidate.name} to {near(folder)}, and checking its script")
        lines = recommendation.figures_in_words(as_told(first.candidate))
        try:
            handover = hand_over(first.cell, result, course.pool, folder, lines)
            assert decision.pick
            pick = replace(decision.pick, verified_against=handover.verified_against)
            notes = (*decision.notes, handover.checked_in_words, *handover.notes)
            return replace(decision, pick=pick, notes=notes, output=near(folder)), handover
        except Failure as failure:
            refused[first.cell.id] = f"it could not be handed over ({failure.reason})"
            stages.say(f"  {refused[first.cell.id]}")
        except DuelbenchError as error:  # of the folder, and so no fault of the pick
            stages.conclude(decision)
            cure = (
                f"To write {first.candidate.name} elsewhere: duelbench export {result.run_id} DIR"
            )
            raise type(error)(
                f"{error}\nThe decision is kept, for `duelbench report`. {cure}"
            ) from None


def _remarks(first: Ranked, result: Result) -> Sequence[str]:
    """What qualifies the figures of the pick, or of the nearest miss."""
    workload, said = first.cell.workload, []
    if result.cut_rows:
        limit = f"seq_len={workload.seq_len}" if workload.seq_len else "The model's own limit"
        said.append(
            f"{limit} cuts {digits.count(int(result.cut_rows), 'row')}. So will predict.py."
        )
    if not workload.data:
        inputs = f"{workload.seq_len} random tokens" if workload.seq_len else "seeded noise"
        said.append(f"Without data, calls were timed on {inputs}.")
    if result.contended:
        said.append("Other programs used the CPU during timing. Stop them, and tune again.")
    return said


def _add_to_folder(decision: Decision, folder: Path, kept: Path) -> DuelbenchError | None:
    """Write decision.json, unless that name is taken. Return the error if it was not written.

    ``kept`` is the sweep's folder that also gets the decision.
    """
    path, rest = folder / DECISION, f"The decision is in {near(kept / DECISION)}."
    is_ours = False
    try:
        with path.open("x") as file:
            is_ours = True
            file.write(decision.text)
    except FileExistsError:
        return BadInput(
            f"{near(path)} has appeared meanwhile, and was not replaced. "
            f"The rest of the folder is complete. {rest}"
        )
    except OSError as error:
        if is_ours:
            path.unlink(missing_ok=True)
        return StoreError(f"{StoreError.of('write', path, error)} {rest}")
    return None


def _print(
    console: Console, decision: Decision, handover: Handover | None, stages: Stages, uri: str
) -> None:
    terminal.print_decision(console, decision)
    lines, last = {}, stages.sweeps[-1]
    if handover:
        script = places.script_command(near(handover.folder))
        lines["Run"] = f"{script} (checked on {handover.checked_rows} rows)"
    lines |= {"Model": decision.model_uri} if decision.model_uri else {}
    lines |= {"Report": near(last.folder / "report.html"), "MLflow": ui_command(last, uri)}
    console.print()
    for name, text in lines.items():
        console.print(terminal.printable(f"{name + ':':8} {text}"), soft_wrap=True)

"""One ``tune`` from its keys to its decision: load, search, confirm, hand over and print."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

from rich.console import Console

from duelbench.core.cells import Cell
from duelbench.core.decision import DECISION, Decision, Wishes
from duelbench.deploy.target import free_folder
from duelbench.errors import BadInput, DuelbenchError
from duelbench.measure.host import lock
from duelbench.measure.measuring import open_pool
from duelbench.measure.workers.pool import ALL_SHORTCUTS, Pool
from duelbench.report.content.decision import links
from duelbench.report.render import terminal
from duelbench.report.render.printable import printable
from duelbench.store.folder import claims
from duelbench.store.folder.sweep_folder import Sweep
from duelbench.sweep.hints import resume_command, ui_command
from duelbench.sweep.progress import Narrator
from duelbench.sweep.runner import Destination, near
from duelbench.sweep.starting import destination_of, in_environment
from duelbench.sweep.streams import outliving_readers
from duelbench.tuning.bench import WorkersBench
from duelbench.tuning.clock import Clock
from duelbench.tuning.deciding import decide
from duelbench.tuning.delivering import Delivery
from duelbench.tuning.home import State, TuneFile, new_home
from duelbench.tuning.job import Job
from duelbench.tuning.judging import Judge
from duelbench.tuning.loading import Loaded, load_job
from duelbench.tuning.memory import Memory
from duelbench.tuning.search import Search
from duelbench.tuning.space import Space, space_of, wishes_for
from duelbench.tuning.stages import Stages


@dataclass(frozen=True, kw_only=True)
class Sitting:
    """What a new tune and a resumed one both begin with."""

    space: Space
    wishes: Wishes
    home: Path
    destination: Destination
    clock: Clock
    #: Gives the tune's file, once the job is known, and claims its folder meanwhile.
    open_file: Callable[[Job, Memory], contextlib.AbstractContextManager[TuneFile]]
    #: Where the decision is printed. None is standard output.
    stream: TextIO | None = None


@outliving_readers()
def tune(
    overrides: Sequence[str],
    wishes: Wishes,
    *,
    typed: Sequence[str],
    config_dirs: Sequence[str],
    output_folder: str | None,
    spent_s: float = 0,
    stream: TextIO | None = None,
) -> Decision:
    """Find the setup to deploy, write it to ``output_folder``, and print and return the decision.

    Without that folder, it is written beside the races' sweeps. ``typed`` is the command's
    arguments, which the sweeps keep. ``spent_s`` is the part of ``--minutes`` that has passed
    already. The decision goes to ``stream``, or else to standard output.
    """
    clock = Clock(wishes.minutes, spent_s)
    target = None if output_folder is None else free_folder(output_folder)
    space = space_of(overrides, config_dirs, wishes)
    wishes = wishes_for(space, wishes)
    destination = destination_of(space.planned, typed)

    @contextlib.contextmanager
    def create_file(job: Job, memory: Memory) -> Iterator[TuneFile]:
        state = State(
            typed=tuple(sorted(space.typed)),
            wishes=job.wishes,
            output=str(target) if target else None,
            identity=job.identity,
            findings=memory.findings(),
        )
        file = TuneFile.create(home, space.planned, destination, state)
        with claims.claiming(home):
            yield file

    with new_home(space.planned) as home, in_environment(space.planned.secrets):
        if target and home.is_relative_to(target):
            raise BadInput(f"--output {output_folder} would hold the sweeps. Name another folder.")
        return sit(
            Sitting(
                space=space,
                wishes=wishes,
                home=home,
                destination=destination,
                clock=clock,
                open_file=create_file,
                stream=stream,
            )
        )


def sit(sitting: Sitting) -> Decision:
    """Load the job, and work on it until it is settled or the time is up."""
    space, clock = sitting.space, sitting.clock
    with (
        _holding_the_devices(space, clock),
        open_pool(space.planned.plan.settings, Narrator(), sitting.home) as pool,
    ):
        pool.shortcuts = ALL_SHORTCUTS
        say = _narrator_for(clock)
        say("Loading plain PyTorch")
        pool.start([Cell(space.workload, space.baseline)])
        sitting.destination.open_store()  # while that worker imports PyTorch
        loaded = load_job(space, sitting.wishes, pool)
        clock.exempt(loaded.download_s)
        memory = Memory(loaded.job, pool.cache)
        with sitting.open_file(loaded.job, memory) as file:
            try:
                return _work_on(sitting, loaded, file, memory, pool, say)
            except KeyboardInterrupt:
                print(f"\nTo go on: {resume_command(file.as_sweep)}", file=sys.stderr)
                raise


def _work_on(
    sitting: Sitting,
    loaded: Loaded,
    file: TuneFile,
    memory: Memory,
    pool: Pool,
    say: Callable[[str], None],
) -> Decision:
    job, clock, findings = loaded.job, sitting.clock, file.state.findings
    stages = Stages(sitting.space, sitting.destination, file, pool, say)
    judge = Judge(job, loaded.feeds, pool, memory, clock)
    bench = WorkersBench(job, loaded.feeds, judge, pool, stages, clock)
    delivery = Delivery(file, pool, stages, sitting.destination, clock)

    def save() -> None:
        file.save()
        memory.keep_findings(findings)

    with clock.doing("choosing"):
        search = Search(job, findings, bench, clock, save)
        decided = decide(search, delivery.hand_over, stages.earlier_confirmation(job))
    pool.end()

    decision = replace(decided.decision, races=stages.races, spent_s=clock.spent_s)
    if decision.minutes_to_settle:
        command = f"{resume_command(file.as_sweep)} --minutes {decision.minutes_to_settle:g}"
        decision = replace(decision, resume_command=command)

    deciding_sweep = stages.deciding_sweep
    write_error = None
    if delivery.folder:
        try:
            delivery.write_decision(decision, deciding_sweep.folder / DECISION)
        except DuelbenchError as error:
            write_error = error  # raised once the decision is kept and printed
    stages.conclude(decision)
    file.save(is_settled=not (decision.minutes_to_settle or decision.undecided))

    console = terminal.console_for(sitting.stream or sys.stdout)
    terminal.print_run_ids(console, list(decided.stage.results.values()))
    terminal.print_decision(console, decision)
    _print_places(console, decision, deciding_sweep, sitting.destination.uri)
    if write_error:
        raise write_error
    return decision


def _narrator_for(clock: Clock) -> Callable[[str], None]:
    """Return a function that prints a line of progress, after the time since the tune began."""
    console = terminal.console_for(stderr=True)

    def say(line: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - clock.started), 60)
        console.print(printable(f"[{minutes}:{seconds:02}] {line}"), soft_wrap=True)

    return say


@contextlib.contextmanager
def _holding_the_devices(space: Space, clock: Clock) -> Iterator[None]:
    """Hold the locks of all the candidates' devices. The wait does not count against --minutes."""

    def say_waiting(device: str, _lock_file: Path) -> None:
        print(f"Waiting for another sweep to finish timing on {device}.", file=sys.stderr)

    waiting_since = time.monotonic()
    devices = lock.devices_of([space.baseline, *space.setups])
    with lock.holding(devices, space.planned.plan.settings.lock_dir, say_waiting):
        clock.exempt(time.monotonic() - waiting_since)
        yield


def _print_places(console: Console, decision: Decision, deciding_sweep: Sweep, uri: str) -> None:
    """Print how to run the pick, and where its model, its report and its runs are."""
    lines = {}
    if decision.output:
        lines["Run"] = links.script_command(decision.output)
    if decision.model_uri:
        lines["Model"] = decision.model_uri
    lines["Report"] = near(deciding_sweep.folder / "report.html")
    lines["MLflow"] = ui_command(deciding_sweep, uri)
    console.print()
    for name, text in lines.items():
        console.print(printable(f"{name + ':':8} {text}"), soft_wrap=True)

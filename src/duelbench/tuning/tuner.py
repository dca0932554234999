"""One ``tune`` from its keys to its decision: load, search, confirm, hand over and print."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from rich.console import Console

from duelbench.core.cells import Cell
from duelbench.core.decision import DECISION, Decision, Wishes
from duelbench.deploy.handing import Handover
from duelbench.deploy.target import free_folder
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.measure.host import lock
from duelbench.measure.measuring import open_pool
from duelbench.measure.workers.pool import ALL_SHORTCUTS
from duelbench.report.content.decision import links
from duelbench.report.render import terminal
from duelbench.report.render.printable import printable
from duelbench.store.folder.sweep_folder import Sweep
from duelbench.sweep.hints import ui_command
from duelbench.sweep.progress import Narrator
from duelbench.sweep.runner import near
from duelbench.sweep.starting import destination_of, in_environment
from duelbench.sweep.streams import outliving_readers
from duelbench.tuning.confirming import confirmed
from duelbench.tuning.course import Course
from duelbench.tuning.deciding import decide_and_hand_over
from duelbench.tuning.field import field_of
from duelbench.tuning.ledger import Ledger
from duelbench.tuning.model_logging import with_logged_model
from duelbench.tuning.schedule import Schedule
from duelbench.tuning.search import searched
from duelbench.tuning.space import Space, space_of
from duelbench.tuning.stages import Stages, new_home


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

    Without that folder, it is written beside the stages' sweeps. ``typed`` is the command's
    arguments, which the sweeps keep. ``spent_s`` is the part of ``--minutes`` that has passed
    already. The decision goes to ``stream``, or else to standard output.
    """
    started = time.monotonic() - spent_s
    target = None if output_folder is None else free_folder(output_folder)
    space = space_of(overrides, config_dirs, wishes)
    planned = space.planned
    destination = destination_of(planned, typed)
    clock = Schedule(started, wishes.minutes * 60)
    with (
        new_home(planned) as home,
        in_environment(planned.secrets),
        _holding_the_devices(space, clock),
        open_pool(planned.plan.settings, Narrator(), home) as pool,
    ):
        if target and home.is_relative_to(target):
            raise BadInput(f"--output {output_folder} would hold the sweeps. Name another folder.")
        pool.shortcuts = ALL_SHORTCUTS
        stages = Stages(planned, destination, home, pool, started)

        stages.say("Loading plain PyTorch")
        pool.start([Cell(space.workload, space.baseline)])
        destination.open_store()  # while that worker imports PyTorch
        field = field_of(space, wishes, pool)
        clock.started += field.download_s  # a download does not count against --minutes

        course = Course(field, pool, clock, stages, Ledger(field.left_out))
        last_stage = confirmed(course, searched(course))
        decision, handover = decide_and_hand_over(
            course, last_stage, stages.races, target or home / "deploy"
        )

    last_sweep = stages.sweeps[-1]
    write_error = None
    if handover:
        decision = with_logged_model(decision, handover, destination)
        try:
            _write_decision(decision, handover.folder, last_sweep)
        except DuelbenchError as error:
            write_error = error  # raised once the decision is kept and printed
    stages.conclude(decision)

    console = terminal.console_for(stream or sys.stdout)
    terminal.print_run_ids(console, list(last_stage.results.values()))
    terminal.print_decision(console, decision)
    _print_places(console, decision, handover, last_sweep, destination.uri)
    if write_error:
        raise write_error
    return decision


@contextlib.contextmanager
def _holding_the_devices(space: Space, clock: Schedule) -> Iterator[None]:
    """Hold the locks of all the candidates' devices. The wait does not count against --minutes."""

    def say_waiting(device: str, _lock_file: Path) -> None:
        print(f"Waiting for another sweep to finish timing on {device}.", file=sys.stderr)

    waiting_since = time.monotonic()
    devices = lock.devices_of([space.baseline, *space.setups])
    with lock.holding(devices, space.planned.plan.settings.lock_dir, say_waiting):
        clock.started += time.monotonic() - waiting_since
        yield


def _write_decision(decision: Decision, folder: Path, last_sweep: Sweep) -> None:
    """Add decision.json to the handed-over folder, but never replace a file of that name.

    An error points to the copy in the folder of ``last_sweep``.
    """
    path = folder / DECISION
    where_else = f"The decision is in {near(last_sweep.folder / DECISION)}."
    was_created = False
    try:
        with path.open("x") as file:
            was_created = True
            file.write(decision.text)
    except FileExistsError:
        raise BadInput(
            f"{near(path)} has appeared meanwhile, and was not replaced. "
            f"The rest of the folder is complete. {where_else}"
        ) from None
    except OSError as error:
        if was_created:
            path.unlink(missing_ok=True)
        raise StoreError(f"{StoreError.of('write', path, error)} {where_else}") from None


def _print_places(
    console: Console, decision: Decision, handover: Handover | None, last_sweep: Sweep, uri: str
) -> None:
    """Print how to run the pick, and where its model, its report and its runs are."""
    lines = {}
    if handover:
        command = links.script_command(near(handover.folder))
        lines["Run"] = f"{command} (checked on {handover.checked_rows} rows)"
    if decision.model_uri:
        lines["Model"] = decision.model_uri
    lines["Report"] = near(last_sweep.folder / "report.html")
    lines["MLflow"] = ui_command(last_sweep, uri)
    console.print()
    for name, text in lines.items():
        console.print(printable(f"{name + ':':8} {text}"), soft_wrap=True)

"""Go on with a tune that was interrupted, or whose time ran out before its answer was settled."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from duelbench.config import stored
from duelbench.config.hydra_node import HydraNode
from duelbench.config.launcher import Launcher
from duelbench.config.planning import Planned
from duelbench.core.decision import Decision
from duelbench.core.keys import Tracking
from duelbench.core.secrecy import without_password
from duelbench.deploy.target import free_folder
from duelbench.errors import BadInput
from duelbench.store import address
from duelbench.store.folder import claims
from duelbench.store.folder.finding import store_of
from duelbench.store.folder.sweep_folder import Sweep
from duelbench.sweep.resuming import check_can_measure
from duelbench.sweep.runner import Destination, near, store_opener
from duelbench.sweep.streams import outliving_readers
from duelbench.tuning.clock import Clock
from duelbench.tuning.home import TuneFile
from duelbench.tuning.identity import EQUIPMENT, MODEL
from duelbench.tuning.job import Job
from duelbench.tuning.memory import Memory
from duelbench.tuning.space import space_in
from duelbench.tuning.tuner import Sitting, sit


@outliving_readers()
def resume_tune(
    home: Path,
    tracking: Tracking,
    *,
    minutes: float | None,
    output_folder: str | None,
    trust: bool,
    allow_mixed: bool,
) -> Decision:
    """Work on the tune in ``home`` for so many more minutes, or else for as many as it had.

    What ``tracking`` leaves open stays as the tune began. ``trust`` lets the stored config choose
    the code that runs, and ``allow_mixed`` accepts other hardware or versions than before.
    """
    with claims.claiming(home):
        file = TuneFile.open(home)
        state, plan = file.state, file.as_sweep.plan
        wishes = replace(state.wishes, minutes=minutes or state.wishes.minutes)
        clock = Clock(wishes.minutes)
        target = None if output_folder is None else free_folder(output_folder)
        if not trust:
            stored.require_consent(plan.cells)
        check_can_measure(plan.cells)
        print(f"Resuming the tune in {near(home)}.", file=sys.stderr)

        @contextlib.contextmanager
        def open_file(job: Job, _memory: Memory) -> Iterator[TuneFile]:
            _check_is_the_same_job(file, job, allow_mixed)
            _forget_what_was_unavailable(file)
            if target:
                file.save(output=str(target), written_to=None)
            yield file

        hydra = HydraNode(str(home), is_fixed_dir=True, subdir=None, tree={}, resolved={}, notes=[])
        planned = Planned(plan, hydra, Launcher(), notes=[], secrets={})
        return sit(
            Sitting(
                space=space_in(planned, frozenset(state.typed), wishes),
                wishes=wishes,
                home=home,
                destination=_destination_of(file.as_sweep, tracking),
                clock=clock,
                open_file=open_file,
            )
        )


def _destination_of(begun: Sweep, tracking: Tracking) -> Destination:
    uri = address.resolve_uri(tracking.uri or store_of(begun))
    experiment = tracking.experiment or begun.plan.tracking.experiment
    return Destination(
        uri=uri,
        tracking=Tracking(without_password(uri), experiment),
        origin=replace(begun.origin, summary_run_id=None),
        open_store=store_opener(uri, experiment),
    )


def _check_is_the_same_job(file: TuneFile, job: Job, allow_mixed: bool) -> None:
    """Refuse a job that the findings are not of. On other equipment, only rough speeds stay."""
    state = file.state
    if job.identity[MODEL] != state.identity[MODEL]:
        raise BadInput(f"{job.plain.workload.model} has changed since this tune began. Tune again.")
    if job.identity[EQUIPMENT] == state.identity[EQUIPMENT]:
        return
    if not allow_mixed:
        raise BadInput(
            "the hardware, the variables or an installed package have changed since this tune "
            "began. Tune again, or add --allow-mixed to go on with its rough speeds."
        )
    state.findings.trials.clear()
    for key, found in state.findings.cells.items():
        state.findings.cells[key] = replace(
            found, failure="", confirmed=None, capacity=None, refusal=""
        )
    file.save(identity=job.identity, confirming_race=None)


def _forget_what_was_unavailable(file: TuneFile) -> None:
    """Give another chance to cells that failed for want of something, such as room on a disk."""
    cells = file.state.findings.cells
    for key, found in cells.items():
        if found.status == "unavailable":
            cells[key] = replace(found, failure="")

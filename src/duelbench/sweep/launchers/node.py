"""A job: measure what one order still lacks, into the sweep's folder. It never reaches MLflow."""

import contextlib
import fcntl
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from duelbench.errors import DuelbenchError
from duelbench.measure.activities import Activity, Narration
from duelbench.store.folder.sweep_folder import Sweep, open_sweep
from duelbench.sweep.environment_check import SameEquipment
from duelbench.sweep.launchers.order import Order
from duelbench.sweep.launchers.visibility import check_node_sees
from duelbench.sweep.recording import Recorder


class _JobRecorder(Recorder):
    """Also writes down what its workers are doing, for the submitter to print."""

    def __init__(self, sweep: Sweep, equipment: SameEquipment, order: Order) -> None:
        super().__init__(sweep, equipment)
        self._order = order
        self._narration = Narration(self._write_activity)

    def working(self, activities: Sequence[Activity]) -> None:
        self._narration.working(activities)

    def _write_activity(self, line: str) -> None:
        # A line of progress that cannot be written must not cost the measurement.
        with contextlib.suppress(OSError):
            self._order.activity_file.write_text(line, "utf-8", "replace")


def main(order_path: str, where: str) -> None:
    """Run the job of one order. ``where`` is "local" on the driver's machine, and else "remote"."""
    order = Order(Path(order_path))
    with order.log.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    try:
        sweep = open_sweep(order.sweep_folder)
        if where == "local":
            threading.Thread(target=_end_with_driver, args=[sweep], daemon=True).start()
        _measure(sweep, order, is_remote=where == "remote")
    except DuelbenchError as error:
        sys.exit(f"Error: {error}")


def _end_with_driver(sweep: Sweep) -> None:
    """Wait for the driver to end, and then end this process.

    The driver's claim ends when it does, however it does. Waiting for that takes no CPU.
    """
    with contextlib.suppress(FileNotFoundError), sweep.claim_file.open() as claim:
        fcntl.flock(claim, fcntl.LOCK_SH)
    os._exit(1)


def _measure(sweep: Sweep, order: Order, *, is_remote: bool) -> None:
    assignment = order.read()
    contents = sweep.read()  # a requeued job has done part of its order
    heat = tuple(race for race in contents.unfinished if race[0].race_id in assignment.race_ids)
    if not heat:
        return
    cells = [cell for race in heat for cell in race]
    if is_remote:
        check_node_sees(cells)
    equipment = SameEquipment(contents.measured, assignment.must_match, heat)
    equipment.check_machine(cells)
    recorder = _JobRecorder(sweep, equipment, order)
    for _saved in recorder.record(heat, contents.begun):
        pass  # the submitter finds each race in the folder

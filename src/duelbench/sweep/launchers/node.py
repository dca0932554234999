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
from duelbench.sweep.recording import Recorder


class _JobRecorder(Recorder):
    """Also leaves word of what its workers are doing, which the submitter prints."""

    def __init__(self, sweep: Sweep, same: SameEquipment, order: Order) -> None:
        super().__init__(sweep, same)
        self._order, self._narration = order, Narration(self._leave_word)

    def working(self, activities: Sequence[Activity]) -> None:
        self._narration.working(activities)

    def _leave_word(self, line: str) -> None:
        with contextlib.suppress(OSError):  # which must not cost the measurement
            self._order.doing.write_text(line, "utf-8", "replace")


def main(order_path: str, where: str) -> None:
    order = Order(Path(order_path))
    with order.log.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    try:
        sweep = open_sweep(order.sweep_folder)
        if where == "local":
            threading.Thread(target=_end_with_driver, args=[sweep], daemon=True).start()
        _measure(sweep, order)
    except DuelbenchError as error:
        sys.exit(f"Error: {error}")


def _end_with_driver(sweep: Sweep) -> None:
    """The driver's claim ends when it does, however it does. Waiting for that takes no CPU."""
    with contextlib.suppress(FileNotFoundError), sweep.claim_file.open() as claim:
        fcntl.flock(claim, fcntl.LOCK_SH)
    os._exit(1)


def _measure(sweep: Sweep, order: Order) -> None:
    ids, must_match = order.read()
    contents = sweep.read()  # a requeued job has done part of its order
    heat = tuple(race for race in contents.unfinished if race[0].race_id in ids)
    if not heat:
        return
    same = SameEquipment(contents.measured, must_match, heat)
    same.check_machine(cell for race in heat for cell in race)
    for _ in _JobRecorder(sweep, same, order).record(heat, contents.begun):
        pass

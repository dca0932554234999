"""Hand over the cell of a run that is in the store, which is what ``duelbench export`` does."""

import sys
from dataclasses import replace
from pathlib import Path

from duelbench.config import paths, schema, stored
from duelbench.config.variables import check_variables
from duelbench.core.cells import Cell
from duelbench.core.declare import Flat
from duelbench.core.keys import Settings, Tracking
from duelbench.core.results import Result
from duelbench.deploy import wording
from duelbench.deploy.handing import Handover, hand_over, refusal_of
from duelbench.errors import BadInput, DuelbenchError
from duelbench.measure.host import lock
from duelbench.measure.measuring import open_pool
from duelbench.measure.workers.environment import threads_of
from duelbench.measure.workers.placement import check_room
from duelbench.measure.workers.pool import ALL_SHORTCUTS
from duelbench.measure.workers.process import Failure
from duelbench.report.render.printable import printable
from duelbench.store.address import resolve_uri
from duelbench.sweep.progress import Narrator


def export_run(
    run_id: str, folder: Path, tracking: Tracking, machine_keys: Flat, *, is_trusted: bool
) -> list[str]:
    """Write the run's model and script into ``folder``, and return sentences for the user.

    ``machine_keys`` are settings of this machine, which a run does not store. Unless the run is
    trusted, one that chooses code needs the user's consent.
    """
    from duelbench.store.mlflow import runs

    reader = runs.Reader(resolve_uri(tracking.uri))
    run = reader.cell(run_id)
    result = runs.result_of(run)
    cell, stored_keys = stored.load_run(run_id, reader.config_of(run))
    _check_can_be_exported(cell, result)
    if not is_trusted:
        stored.require_consent([cell])
    check_variables([cell])
    if cell.setup.python:
        paths.interpreter(cell.setup.python)  # refuses one that is gone
    settings = schema.settings_of(stored_keys | machine_keys)
    cell = _as_measured(cell, result)
    check_room([cell.setup])
    handover = _hand_over_alone(cell, result, settings, folder)
    return [*wording.on_cut_rows(result), handover.checked_in_words, *handover.notes]


def _check_can_be_exported(cell: Cell, result: Result) -> None:
    refusal = refusal_of(cell)
    if not refusal and not result.timing:
        refusal = f"its status is {result.status}"
    if refusal:
        raise BadInput(f"run {result.run_id} cannot be exported: {refusal}.")


def _as_measured(cell: Cell, result: Result) -> Cell:
    """Return the cell with the threads that it had, and the commit that the Hub had then."""
    revision = result.facts.get("model_commit", cell.workload.revision)
    setup = cell.setup
    threads = int(result.params["threads"])
    if threads != threads_of(setup):
        setup = replace(setup, threads=threads)
    return Cell(replace(cell.workload, revision=revision), setup)


def _hand_over_alone(cell: Cell, result: Result, settings: Settings, folder: Path) -> Handover:
    """Hand the cell over with a pool of its own, while no sweep is timing on its device."""

    def say_waiting(device: str, _: object) -> None:
        print(f"Waiting for a sweep to finish timing on {device}.", file=sys.stderr)

    print(f"Writing {printable(result.setup)}, and checking its script.", file=sys.stderr)
    with (
        lock.holding(lock.devices_of([cell.setup]), settings.lock_dir, say_waiting),
        open_pool(settings, Narrator(), None) as pool,
    ):
        pool.shortcuts = ALL_SHORTCUTS
        try:
            return hand_over(cell, result, pool, folder, wording.figures_of(result))
        except Failure as failure:
            raise DuelbenchError(f"nothing was written: {printable(failure.reason)}") from None

"""``duelbench export RUN_ID DIR``"""

import shlex
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from duelbench.commands.arguments import run_id_in, split_overrides, store_named
from duelbench.config import paths, schema, stored
from duelbench.config.variables import check_variables
from duelbench.core.cells import Cell
from duelbench.core.keys import Settings
from duelbench.core.results import Result, percent_of
from duelbench.deploy.handing import hand_over, refusal_of
from duelbench.deploy.target import free_folder
from duelbench.errors import BadInput, DuelbenchError
from duelbench.measure.host import lock
from duelbench.measure.measuring import open_pool
from duelbench.measure.workers.environment import threads_of
from duelbench.measure.workers.process import Failure
from duelbench.report.content import digits, likeness, wording
from duelbench.report.render.terminal import printable
from duelbench.store.address import resolve_uri
from duelbench.sweep.progress import Narrator

#: Keys of this machine, which a run does not store.
_OWN_KEYS = ("cache_dir", "cache_limit", "lock_dir")


def main(options: Namespace) -> int:
    words, overrides = split_overrides(options.arguments)
    if len(words) != 2:
        raise BadInput("export takes a run's id and a folder: duelbench export RUN_ID deploy.")
    run_id = run_id_in(words[0])
    folder, pairs = free_folder(words[1]), [word.partition("=") for word in overrides]
    own = {key: schema.parse(key, value) for key, _, value in pairs if key in _OWN_KEYS}
    tracking = store_named([w for w in overrides if w.partition("=")[0] not in own], "export")
    from duelbench.store.mlflow import runs

    reader = runs.Reader(resolve_uri(tracking.uri))
    result, document = runs.result_of(run := reader.cell(run_id)), reader.config_of(run)
    cell, flat = stored.load_run(run_id, document)
    if refusal := refusal_of(cell) or (not result.timing and f"its status is {result.status}"):
        raise BadInput(f"run {run_id} cannot be exported: {refusal}.")
    if not options.trust:
        stored.require_consent([cell])
    check_variables([cell])
    if cell.setup.python:
        paths.interpreter(cell.setup.python)
    _export(_as_measured(cell, result), result, schema.settings_of(flat | own), folder)
    script = shlex.join(["python", f"{words[1].rstrip('/')}/predict.py", "FILE"])
    print(printable(f"To run it: {script}"))
    return 0


def _as_measured(cell: Cell, result: Result) -> Cell:
    """With the threads that it had, and the commit that the Hub had then."""
    revision = result.facts.get("model_commit", cell.workload.revision)
    threads, setup = int(result.params["threads"]), cell.setup
    setup = setup if threads == threads_of(setup) else replace(setup, threads=threads)
    return Cell(replace(cell.workload, revision=revision), setup)


def _export(cell: Cell, result: Result, settings: Settings, folder: Path) -> None:
    def waiting(device: str, _: object) -> None:
        print(f"Waiting for a sweep to finish timing on {device}.", file=sys.stderr)

    print(f"Writing {printable(result.setup)}, and checking its script.", file=sys.stderr)
    with (
        lock.holding(lock.devices_of([cell.setup]), settings.lock_dir, waiting),
        open_pool(settings, Narrator(), None) as pool,
    ):
        pool.is_hurried = True
        try:
            handover = hand_over(cell, result, pool, folder, _measured(result))
        except Failure as failure:
            raise DuelbenchError(f"nothing was written: {printable(failure.reason)}") from None
    for note in (*_on_the_cut(result), handover.checked_in_words, *handover.notes):
        print(printable(note))


def _measured(result: Result) -> list[str]:
    inputs = "the rows of data" if result.timed_rows else "random inputs"
    lines = [f"A call on {inputs}: {digits.mean_and_std(result.timed)} ms (mean ± std)."]
    if wording.is_challenger(result):
        lines.append(f"Against {result.baseline}: {wording.against_baseline(result)}.")
    if result.lossy or (result.agreement is not None and not result.is_reference):
        said = result.agreement_mark
        if result.agreement_low is not None:
            least = percent_of(result.agreement_low)
            said = f"{percent_of(result.agreement or 0)}% agreement"
            said += f" on {result.agreement_rows:,.0f} rows, and at least {least}%"
            if neighbours := likeness.of_neighbours(result):
                said += f"; it keeps {neighbours}"
        lines.append(f"Against {result.reference}: {said}.")
    return [*lines, *_on_the_cut(result)]


def _on_the_cut(result: Result) -> list[str]:
    if result.recut_rows:
        return [f"Cut rows: {likeness.of_the_cut(result)}."]
    if result.cut_rows and result.seq_len and not result.verified_against:  # of an earlier release
        return [f"seq_len={result.seq_len} cuts {result.cut_rows:,.0f} rows. So does predict.py."]
    return []

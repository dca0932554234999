"""Run a new or resumed sweep to its end, with its progress, its tables and its exit code."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TextIO

from rich.console import Console

from duelbench.core.equipment import mixed_hardware
from duelbench.core.results import Result
from duelbench.errors import DuelbenchError
from duelbench.report.content import answer
from duelbench.report.render import terminal
from duelbench.store.folder.sweep_folder import Contents, Sweep
from duelbench.sweep.environment_check import Scope
from duelbench.sweep.hints import resume_command, ui_command
from duelbench.sweep.progress import Meter
from duelbench.sweep.runner import Runner, has_all_answers, near


def finish(
    runner: Runner, contents: Contents, *, must_match: Scope = "heat", output: TextIO | None = None
) -> int:
    """Measure what ``contents`` lacks, print the tables to ``output``, and return the exit code."""
    sweep = runner.sweep
    try:
        with Meter(contents.unfinished, sweep.plan.settings.measure) as meter:
            runner.record(contents, display=meter, must_match=must_match)
        return _conclude(runner, terminal.console_for(output))
    except (KeyboardInterrupt, DuelbenchError):
        print(f"\nFinished cells are kept. To go on: {resume_command(sweep)}", file=sys.stderr)
        raise


def _conclude(runner: Runner, console: Console) -> int:
    sweep = runner.sweep
    uri = runner.open_store().uri
    contents = sweep.read()
    results = [cell.result for cell in contents.saved]

    terminal.print_results(console, results)
    runner.conclude(contents, while_publishing=_summary_afterwards(runner, results, console))
    console.print(f"MLflow:  {ui_command(sweep, uri)}", soft_wrap=True)
    for line in (*mixed_hardware(results), *contents.damage):
        console.print(line, soft_wrap=True)
    if sentences := _what_is_missing(sweep, contents):
        console.print(" ".join(sentences), soft_wrap=True)
    return 0 if has_all_answers(contents) else 1


@contextlib.contextmanager
def _summary_afterwards(
    runner: Runner, results: Sequence[Result], console: Console
) -> Iterator[None]:
    """Print the runs' ids and the report's place, however the upload in the block ends.

    So a store that is down costs neither this summary nor the ids of the runs that it did get.
    """
    try:
        yield
    finally:
        sweep = runner.sweep
        run_ids = runner.open_store().run_ids
        runs = [replace(result, run_id=run_ids.get(result.cell_id, "")) for result in results]
        terminal.print_run_ids(console, runs)
        console.print(f"\nSweep:   {sweep.id}\nCells:   {answer.tally(results) or 'none'}")
        console.print(f"Report:  {near(sweep.folder / 'report.html')}", soft_wrap=True)


def _what_is_missing(sweep: Sweep, contents: Contents) -> list[str]:
    """Return the sweep's last sentences, if it timed nothing or has cells left."""
    results = [cell.result for cell in contents.saved]
    sentences = []
    if not any(result.timing for result in results):
        sentences.append(f"Nothing was measured: {answer.tally(results) or 'no cell finished'}.")
    if cells_left := sum(len(race) for race in contents.unfinished):
        sentences.append(f"{cells_left} cells are left: {resume_command(sweep)}")
    return sentences

"""Run a handed-over script, and hold its answers against others."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from subprocess import PIPE
from typing import Any

from duelbench.core.cells import Cell
from duelbench.measure.checks.verifying import difference
from duelbench.measure.feeding import Feed
from duelbench.measure.workers.environment import environment_of
from duelbench.measure.workers.interpreters import python_of
from duelbench.measure.workers.process import Failure, Limits

#: How far a script's answers may be from its setup's. It runs the same kernels, unless a compiler
#: fuses them otherwise.
TOLERANCE_OF_ITS_SETUP = 0.02

#: How often the user is told what a slow script is doing.
_PROGRESS_INTERVAL_S = 1
_LONGEST_CAUSE = 300
#: The class in a traceback, or the line that the script itself blames.
_KIND_OF_ERROR = re.compile(rb"^(Error: line \d+|[\w.]+(Error|Exception))(?=:|$)", re.MULTILINE)

_Finished = subprocess.CompletedProcess[bytes]


def printed_by(script: Path, rows: Sequence[Any], cell: Cell, limits: Limits) -> list[Any]:
    """Return the script's answers. Each row is a text, a pair of texts or a file's path."""
    finished = _run(script, rows, cell, limits)
    if finished.returncode:
        cause = _cause_of(finished, without_rows=_run(script, [], cell, limits))
        raise Failure("error", f"predict.py ended with {finished.returncode}: {cause}")
    try:
        return [json.loads(line) for line in finished.stdout.splitlines()]
    except ValueError as error:
        raise Failure("error", f"predict.py printed more than JSON ({error})") from None


def _cause_of(failed: _Finished, without_rows: _Finished) -> str:
    """Return why the script failed, in words that are sure to quote none of the user's rows.

    Its own message is safe only if it gives the same one when it has no rows.
    """
    message = _last_line_of(failed)
    if message == _last_line_of(without_rows):
        return message
    match = _KIND_OF_ERROR.search(failed.stderr)
    kind = match[0].decode() if match else "an error"
    return f"{kind}, whose message is left out since it may quote a row"


def _last_line_of(finished: _Finished) -> str:
    return finished.stderr.decode(errors="replace").strip().rpartition("\n")[2][:_LONGEST_CAUSE]


def _run(script: Path, rows: Sequence[Any], cell: Cell, limits: Limits) -> _Finished:
    """Run the script offline and from another folder, so that it has nothing but its own files."""
    command = [python_of(cell), str(script), "--json", "/dev/stdin"]
    variables = environment_of(cell.setup) | {"HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryFile() as lines:  # it has no name, and so cannot be left behind
        lines.writelines(f"{json.dumps(row)}\n".encode() for row in rows)
        lines.seek(0)
        with (
            subprocess.Popen(
                command, stdin=lines, stdout=PIPE, stderr=PIPE, cwd="/", env=variables
            ) as process,
            limits.activities.doing("predict.py", "answering the rows of its check"),
        ):
            try:
                return _wait_for(process, limits)
            finally:
                process.kill()


def _wait_for(process: subprocess.Popen[bytes], limits: Limits) -> _Finished:
    deadline = time.monotonic() + limits.timeout_s
    while time.monotonic() < deadline:
        try:
            stdout, stderr = process.communicate(timeout=_PROGRESS_INTERVAL_S)
        except subprocess.TimeoutExpired:
            limits.activities.tell()
        else:
            return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
    reason = f"predict.py gave no answer in {limits.timeout_s:g} s; raise measure.timeout"
    raise Failure("timeout", reason)


def check_answers(
    printed: Sequence[Any], expected: Sequence[Any], source: str, tolerance: float, feed: Feed
) -> None:
    """Raise ``Failure`` unless the script's answers are those expected, which ``source`` gave."""
    if len(printed) != len(expected):
        raise Failure("mismatch", f"predict.py answered {len(printed)} of {len(expected)} rows")
    for index, (answer, expected_answer) in enumerate(zip(printed, expected, strict=True)):
        if mismatch := difference(answer, expected_answer, tolerance):
            row = feed.name_of_sampled(index)
            raise Failure(
                "mismatch", f"predict.py's answer for {row} is not that of {source} ({mismatch})"
            )

"""Run a handed-over script, and hold its answers against others."""

import contextlib
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from subprocess import PIPE
from typing import Any

from duelbench.core.keys import Setup
from duelbench.measure.checks.verifying import difference
from duelbench.measure.feeding import Feed
from duelbench.measure.workers.environment import environment_of, python_of
from duelbench.measure.workers.process import Failure, Limits

#: A script runs its setup's kernels, unless a compiler fuses them otherwise.
TOLERANCE_OF_ITS_SETUP = 0.02
_LOOK_S = 1
#: The class in a traceback, or the line that the script itself blames.
_KIND_OF_ERROR = re.compile(rb"^(Error: line \d+|[\w.]+(Error|Exception))(?=:|$)", re.MULTILINE)

_Done = subprocess.CompletedProcess[bytes]


def printed_by(script: Path, rows: Sequence[Any], setup: Setup, limits: Limits) -> list[Any]:
    """Return the script's answers. Each row is a text, a pair of texts or a file's path."""
    done = _run(script, rows, setup, limits)
    if done.returncode:
        cause = _last_line_of(done)
        # Only what it says without any row is sure to quote none.
        if cause != _last_line_of(_run(script, [], setup, limits)):
            kind = _KIND_OF_ERROR.search(done.stderr)
            cause = kind[0].decode() if kind else "an error"
            cause += ", whose message is left out since it may quote a row"
        raise Failure("error", f"predict.py ended with {done.returncode}: {cause}")
    try:
        return list(map(json.loads, done.stdout.splitlines()))
    except ValueError as error:
        raise Failure("error", f"predict.py printed more than JSON ({error})") from None


def _run(script: Path, rows: Sequence[Any], setup: Setup, limits: Limits) -> _Done:
    """Offline, and from another folder, so that it can draw on nothing but its own files."""
    command = [python_of(setup), str(script), "--json", "/dev/stdin"]
    variables = environment_of(setup) | {"HF_HUB_OFFLINE": "1"}
    deadline = time.monotonic() + limits.timeout_s
    with tempfile.TemporaryFile() as lines:  # which has no name, and so cannot be left behind
        lines.writelines(f"{json.dumps(row)}\n".encode() for row in rows)
        lines.seek(0)
        with (
            subprocess.Popen(
                command, stdin=lines, stdout=PIPE, stderr=PIPE, cwd="/", env=variables
            ) as process,
            limits.activities.doing("predict.py", "answering the rows of its check"),
        ):
            try:
                while time.monotonic() < deadline:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        printed = process.communicate(timeout=_LOOK_S)
                        return subprocess.CompletedProcess(command, process.returncode, *printed)
                    limits.activities.tell()
            finally:
                process.kill()
    reason = f"predict.py gave no answer in {limits.timeout_s:g} s; raise measure.timeout"
    raise Failure("timeout", reason)


def _last_line_of(done: _Done) -> str:
    return done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]


def check_answers(
    printed: Sequence[Any], expected: Sequence[Any], whose: str, tolerance: float, feed: Feed
) -> None:
    if len(printed) != len(expected):
        raise Failure("mismatch", f"predict.py answered {len(printed)} of {len(expected)} rows")
    for place, (ours, theirs) in enumerate(zip(printed, expected, strict=True)):
        if found := difference(ours, theirs, tolerance):
            said = f"predict.py's answer for {feed.name_of_sampled(place)}"
            raise Failure("mismatch", f"{said} is not that of {whose} ({found})")

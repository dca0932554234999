"""Run a handed-over script, and hold its answers against others."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from duelbench.keys import Setup
from duelbench.measure.environment import environment_of, python_of
from duelbench.measure.feeding import Feed
from duelbench.measure.process import Failure
from duelbench.measure.verifying import difference

#: A script runs its setup's kernels, unless a compiler fuses them otherwise.
TOLERANCE_OF_ITS_SETUP = 0.02


def printed_by(script: Path, lines: Path, setup: Setup, timeout_s: float) -> list[Any]:
    """Offline, and from another folder, so that it can draw on nothing but its own files."""
    try:
        done = subprocess.run(
            [python_of(setup), script, "--json", lines],
            cwd=lines.parent,
            env=environment_of(setup) | {"HF_HUB_OFFLINE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        reason = f"predict.py gave no answer in {timeout_s:g} s; raise measure.timeout"
        raise Failure("timeout", reason) from None
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise Failure("error", f"predict.py ended with {done.returncode}: {last}")
    try:
        return list(map(json.loads, done.stdout.splitlines()))
    except ValueError as error:
        raise Failure("error", f"predict.py printed more than JSON ({error})") from None


def check_answers(
    printed: Sequence[Any], expected: Sequence[Any], whose: str, tolerance: float, feed: Feed
) -> None:
    if len(printed) != len(expected):
        raise Failure("mismatch", f"predict.py answered {len(printed)} of {len(expected)} rows")
    for place, (ours, theirs) in enumerate(zip(printed, expected, strict=True)):
        if found := difference(ours, theirs, tolerance):
            said = f"predict.py's answer for {feed.name_of_sampled(place)}"
            raise Failure("mismatch", f"{said} is not that of {whose} ({found})")

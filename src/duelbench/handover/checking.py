"""Run a handed-over script, and hold its answers against those of the measured setup."""

import json
import math
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from duelbench.keys import Setup
from duelbench.measure.agreement import words_of
from duelbench.measure.environment import environment_of, python_of
from duelbench.measure.process import Failure

#: Both sides run the same kernels, unless a compiler fuses them otherwise.
_CLOSE = 0.02


def _is_near(found: Any, expected: Any) -> bool:
    gap = np.linalg.norm(np.subtract(found, expected)) if len(found) == len(expected) else math.inf
    return bool(gap <= _CLOSE * np.linalg.norm(expected))


#: By the kind of head. Each gets what was printed, the worker's answer, and the classes.
_IS_SAME: dict[str, Callable[[Any, Any, Sequence[str]], bool]] = {
    "classifier": lambda got, ours, names: got["label"] == names[ours],
    "multi-label classifier": lambda got, ours, names: got["labels"] == [names[n] for n in ours],
    "scorer": lambda got, ours, _: math.isclose(got["score"], ours, rel_tol=_CLOSE, abs_tol=_CLOSE),
    "embedder": lambda got, ours, _: _is_near(got["embedding"], ours),
    "masked words": lambda got, ours, _: got["token_ids"] == ours,
    "token classifier": lambda got, ours, _: (
        [[*one["tokens"], one["label"]] for one in got["entities"]] == ours
    ),
    "question answering": lambda got, ours, _: got["tokens"] == ours,
    "speech": lambda got, ours, pieces: got["text"].split() == words_of(ours, pieces),
}


def printed_by(script: Path, lines: Path, setup: Setup, timeout_s: float) -> list[Any]:
    """Offline, and from another folder, so that it can draw on nothing but its own files."""
    try:
        done = subprocess.run(
            [python_of(setup), script, lines],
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
    printed: Sequence[Any],
    head: str,
    classes: Sequence[str],
    answers: Sequence[Any],
    scores: Sequence[float],
) -> None:
    """``scores`` are a classifier's, which show a fault that its labels may survive."""
    if len(printed) != len(answers):
        raise Failure("mismatch", f"predict.py answered {len(printed)} of {len(answers)} rows")
    for place, (got, ours) in enumerate(zip(printed, answers, strict=True)):
        is_off = bool(scores) and not abs(got["score"] - scores[place]) <= _CLOSE
        if is_off or not _IS_SAME[head](got, ours, classes):
            said = f"predict.py answers {str(got)[:100]} for a row"
            raise Failure("mismatch", f"{said}, which is not the measured setup's answer")

"""Run the user's ``inputs`` function, in a process that loads no model."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from duelbench.inputs import Array, Inputs
from duelbench.worker.backend import OwnError
from duelbench.worker.batched import Batch
from duelbench.worker.job import Job
from duelbench.worker.own.code import SEEDERS, Code, seed_all
from duelbench.worker.own.shapes import KEYWORD, POSITIONAL, layout_of
from duelbench.worker.replies import NO_ROWS, Encoded

_CALIBRATION_CALLS = 8
_UNUSED = "no input from {} has an axis of {}={}"
_CONSTANT = "{} gives the same values for every seed, which makes the output check weaker"


class Examples:
    def __init__(self, job: Job) -> None:
        self._code = Code(job)
        self._function = functools.cache(self._code.function)

    def save(self, job: Job, batch: int, seq_len: int | None, files: Sequence[str]) -> Encoded:
        """``files`` are for the timing, the output check and, if there is one, a calibration."""
        function, name = self._function(str(job.inputs)), str(job.inputs)
        made = functools.partial(self._made, function, batch, seq_len)
        timed, checked = made(job.seed), made(job.seed + 1)
        if layout_of(timed) != layout_of(checked):
            raise OwnError(
                f"it gave {layout_of(timed)} for one seed and {layout_of(checked)} for the next. "
                "Let only batch and seq_len decide the shapes."
            )
        seeds = range(job.seed + 2, job.seed + 2 + _CALIBRATION_CALLS) if files[2:] else ()
        sets = [Inputs(one, batch) for one in ((timed,), (checked,), tuple(map(made, seeds)))]
        for inputs, file in zip(sets, files, strict=False):
            inputs.save(Path(file))
        sizes = {size for array in timed.values() for size in array.shape}
        asked = {"batch": batch, "seq_len": seq_len}
        notes = [_UNUSED.format(name, k, v) for k, v in asked.items() if v and v not in {1, *sizes}]
        return {
            **NO_ROWS,
            "calibration": sets[2].digest if seeds else "",
            "notes": notes + [_CONSTANT.format(name)] * (sets[0].digest == sets[1].digest),
        }

    def _made(
        self, function: Callable[..., Any], batch: int, length: int | None, seed: int
    ) -> Batch:
        seeded = SEEDERS.keys() & sys.modules.keys()
        seed_all(seed)
        with self._code.running():
            returned = function(batch, length)
        if SEEDERS.keys() & sys.modules.keys() != seeded:  # it has only now imported a framework
            return self._made(function, batch, length, seed)
        if isinstance(returned, Mapping):
            named = {f"{KEYWORD}{name}": value for name, value in returned.items()}
        else:
            values = returned if isinstance(returned, tuple | list) else [returned]
            named = {f"{POSITIONAL}{place}": value for place, value in enumerate(values)}
        if not named:
            raise OwnError("it returned no input. Return a tuple or a dict of tensors or arrays.")
        return {name: _array_of(name, value) for name, value in named.items()}


def _array_of(name: str, value: Any) -> Array:
    """Floats become float32, from which each setup makes its own dtype."""
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        raise OwnError(
            f"{name} is of type {type(value).__name__}. Return a flat tuple or dict of tensors "
            "or arrays, and let the model hold any other argument."
        )
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    array = np.asarray(value)
    if "float" in array.dtype.name:
        return array.astype(np.float32, order="C")
    if array.dtype.kind not in "biuc":
        raise OwnError(f"{name} holds {array.dtype}. Return numbers only.")
    return array.copy(order="C")

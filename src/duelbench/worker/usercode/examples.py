"""Run the user's ``inputs`` function, in a process that loads no model."""

import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from duelbench.core.inputs import Inputs, without_asides
from duelbench.protocol.failures import OwnError
from duelbench.protocol.job import Job
from duelbench.protocol.replies import NO_ROWS, Encoded
from duelbench.worker.batched import Batch
from duelbench.worker.usercode.arguments import batch_of, shapes_of
from duelbench.worker.usercode.code import SEEDERS, Code, seed_all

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
        if shapes_of(timed) != shapes_of(checked):
            raise OwnError(
                f"it gave {shapes_of(timed)} for one seed and {shapes_of(checked)} for the next. "
                "Let only batch and seq_len decide the shapes."
            )
        seeds = range(job.seed + 2, job.seed + 2 + _CALIBRATION_CALLS) if files[2:] else ()
        sets = [Inputs(one, batch) for one in ((timed,), (checked,), tuple(map(made, seeds)))]
        for inputs, file in zip(sets, files, strict=False):
            inputs.save(Path(file))
        sizes = {size for array in without_asides(timed).values() for size in array.shape}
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
        return batch_of(returned)

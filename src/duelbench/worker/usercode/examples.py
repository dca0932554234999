"""Run the user's ``inputs`` function, in a process that loads no model."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from duelbench.core.inputs import Inputs, without_asides
from duelbench.protocol.failures import OwnError
from duelbench.protocol.job import Job
from duelbench.protocol.replies import NO_ROWS, Encoded
from duelbench.worker.batched import Batch
from duelbench.worker.usercode.arguments import batch_of, shapes_of
from duelbench.worker.usercode.code import Code, seed_all, seedable_libraries

_CALIBRATION_CALLS = 8


class Examples:
    """Makes a module's inputs for any shape. It imports the user's function only once."""

    def __init__(self, job: Job) -> None:
        self._code = Code(job)
        self._function = functools.cache(self._code.function)

    def save(self, job: Job, batch: int, seq_len: int | None, files: Sequence[str]) -> Encoded:
        """Save inputs of this shape, each set made with other seeds.

        ``files`` are for the timing, the output check and, if there is a third, a calibration.
        """
        name = str(job.inputs)
        make = functools.partial(self._call_seeded, self._function(name), batch, seq_len)
        timed = Inputs((make(job.seed),), batch)
        checked = Inputs((make(job.seed + 1),), batch)
        _refuse_changing_shapes(timed.batches[0], checked.batches[0])
        timed.save(Path(files[0]))
        checked.save(Path(files[1]))

        calibration_digest = ""
        if len(files) > 2:
            seeds = range(job.seed + 2, job.seed + 2 + _CALIBRATION_CALLS)
            calibration = Inputs(tuple(make(seed) for seed in seeds), batch)
            calibration.save(Path(files[2]))
            calibration_digest = calibration.digest

        notes = _notes_on_unused_sizes(name, timed.batches[0], {"batch": batch, "seq_len": seq_len})
        if timed.digest == checked.digest:
            notes.append(
                f"{name} gives the same values for every seed, which makes the output check weaker"
            )
        return {**NO_ROWS, "calibration": calibration_digest, "notes": notes}

    def _call_seeded(
        self, function: Callable[..., Any], batch: int, seq_len: int | None, seed: int
    ) -> Batch:
        seeded_libraries = seedable_libraries()
        seed_all(seed)
        with self._code.running():
            returned = function(batch, seq_len)
        if seedable_libraries() != seeded_libraries:
            # It has only now imported a framework, which therefore was not seeded.
            return self._call_seeded(function, batch, seq_len, seed)
        return batch_of(returned)


def _refuse_changing_shapes(first: Batch, second: Batch) -> None:
    if shapes_of(first) != shapes_of(second):
        raise OwnError(
            f"it gave {shapes_of(first)} for one seed and {shapes_of(second)} for the next. "
            "Let only batch and seq_len decide the shapes."
        )


def _notes_on_unused_sizes(name: str, example: Batch, sizes: dict[str, int | None]) -> list[str]:
    """Name each of these keys whose size no axis of the example has. A size of 1 needs no axis."""
    axis_sizes = {size for array in without_asides(example).values() for size in array.shape}
    return [
        f"no input from {name} has an axis of {key}={size}"
        for key, size in sizes.items()
        if size and size != 1 and size not in axis_sizes
    ]

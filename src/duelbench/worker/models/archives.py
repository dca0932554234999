"""A checkpoint's stored weights, for a worker that has no PyTorch to read them with."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import safe_open

from duelbench.protocol.job import Job
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.process.helpers import with_pytorch

#: Each tensor's archive and its key there, under today's name for it.
Stored = dict[str, tuple[Any, str]]

#: Parts of weights' names in older checkpoints, each with what PyTorch calls it today.
_RENAMED = {
    ".gamma": ".weight",
    ".beta": ".bias",
    ".moving_mean": ".running_mean",
    ".moving_variance": ".running_var",
    ".weight_g": ".parametrizations.weight.original0",
    ".weight_v": ".parametrizations.weight.original1",
}


def fetch(checkpoint: Checkpoint) -> list[Path]:
    """Return the files of the checkpoint's weights as safetensors. Random weights have none."""
    if checkpoint.job.weights == "random":
        return []
    return [as_safetensors(file, checkpoint.job) for file in checkpoint.weight_files()]


def as_safetensors(file: Path, job: Job) -> Path:
    """Return a safetensors file with the weights of this one.

    A ``.bin`` is a pickle that only PyTorch reads, so another process converts it.
    """
    converted = safetensors_of(file, job)
    if converted != file:
        with_pytorch("convert.to_safetensors", job, str(file), str(converted))
    return converted


def safetensors_of(file: Path, job: Job) -> Path:
    """Return where ``as_safetensors`` leaves a file's weights."""
    if file.suffix != ".bin":
        return file
    return Path(job.scratch, f"{file.parent.name}-{file.stem}.safetensors")


def present_name(name: str, prefix: str) -> str:
    """Return the name that today's PyTorch has for a weight, less the base model's prefix."""
    for old, new in _RENAMED.items():
        name = name.replace(old, new)
    return name.removeprefix(prefix)


@contextlib.contextmanager
def opened(files: list[Path], prefix: str) -> Iterator[Stored]:
    """Open safetensors files, and yield where each of their tensors lies. None is read yet."""
    with contextlib.ExitStack() as stack:
        stored = {}
        for file in files:
            archive: Any = stack.enter_context(safe_open(file, framework="np"))
            for key in archive.keys():  # noqa: SIM118 (an archive cannot be iterated)
                stored[present_name(key, prefix)] = archive, key
        yield stored

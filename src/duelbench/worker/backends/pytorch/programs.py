"""What PyTorch's programs share."""

from typing import Any

import torch

from duelbench.protocol.job import Job
from duelbench.worker.backend import Program
from duelbench.worker.backends.pytorch import compiling
from duelbench.worker.checkpoint import Checkpoint, tensors_of


class TorchProgram(Program):
    """A program of a checkpoint, with the proof that it was traced or compiled as its mode asks."""

    job: Job

    def compilations(self) -> int:
        return compiling.count(self.job)

    def facts(self) -> dict[str, str]:
        return compiling.facts(self.job)


class Headless(torch.nn.Module):
    """Token ids in, plain tensors out: the form that tracers and exporters take."""

    def __init__(self, model: Any, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.model = model
        self.names = tuple(checkpoint.inputs(None))

    def forward(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        return tensors_of(self.model(**dict.fromkeys(self.names, ids)), torch.Tensor)

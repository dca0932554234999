"""PyTorch's pickled weights as safetensors, for a worker that has no PyTorch."""

import torch
from safetensors.torch import save_file

from duelbench.protocol.job import Job


def to_safetensors(job: Job, source: str, target: str) -> None:
    """Write the weights in the file ``source`` to the file ``target``."""
    weights = torch.load(source, map_location="cpu", weights_only=True)
    # Each gets memory of its own, since safetensors refuses tied weights.
    save_file({name: weight.contiguous().clone() for name, weight in weights.items()}, target)

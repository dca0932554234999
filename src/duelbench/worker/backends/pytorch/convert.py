"""Jobs that other backends hand to a short-lived PyTorch process."""

from dataclasses import replace
from typing import Any

import torch
from safetensors.torch import save_file

from duelbench.worker.backends.pytorch.export import to_onnx
from duelbench.worker.job import Job


def to_safetensors(job: Job, source: str, target: str) -> None:
    weights = torch.load(source, map_location="cpu", weights_only=True)
    save_file({name: weight.contiguous().clone() for name, weight in weights.items()}, target)


def main(job: Job, function: str, *arguments: Any) -> None:
    plain = replace(job, device="cpu", mode="eager", options={}, autograd=False)
    (to_onnx if function == "to_onnx" else to_safetensors)(plain, *arguments)

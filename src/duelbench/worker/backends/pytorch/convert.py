"""Jobs that other backends hand to a short-lived PyTorch process."""

import json
import traceback
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file

from duelbench.worker.backends.pytorch.backend import TorchBackend
from duelbench.worker.job import Job
from duelbench.worker.serve import describe


def to_safetensors(backend: TorchBackend, source: str, target: str) -> None:
    weights = torch.load(source, map_location="cpu", weights_only=True)
    save_file({name: weight.contiguous().clone() for name, weight in weights.items()}, target)


def main(function: str, job_json: str, *arguments: str) -> None:
    job = replace(Job(**json.loads(job_json)), device="cpu", mode="eager")
    backend = None
    try:
        backend = TorchBackend(job)
        {"to_safetensors": to_safetensors}[function](backend, *arguments)
    except Exception as error:
        traceback.print_exc()
        (Path(job.scratch) / "failure.json").write_text(json.dumps(describe(error, backend)))

"""Jobs that other backends hand to a short-lived PyTorch process."""

import json
import traceback
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file

from duelbench.worker.backends.pytorch import quirks
from duelbench.worker.backends.pytorch.backend import TorchBackend
from duelbench.worker.backends.pytorch.programs import Headless
from duelbench.worker.job import Job
from duelbench.worker.serve import describe


def to_safetensors(backend: TorchBackend, source: str, target: str) -> None:
    weights = torch.load(source, map_location="cpu", weights_only=True)
    save_file({name: weight.contiguous().clone() for name, weight in weights.items()}, target)


class _Exported(Headless):
    def forward(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        """In float32, because NumPy has no bfloat16 to receive them in."""
        return {name: tensor.float() for name, tensor in super().forward(ids).items()}


def to_onnx(backend: TorchBackend, target: str, description: str) -> None:
    backend.fetch()
    backend.load()
    module = _Exported(backend.model, backend.checkpoint).eval()
    ids = torch.full((2, 7), 5)  # no size of 1, which a tracer may take for a constant
    names = list(module(ids))
    axes = {
        name: {0: "batch"} if name == "pooler_output" else {0: "batch", 1: "length"}
        for name in ("ids", *names)
    }
    with quirks.exportable_masks():
        torch.onnx.export(
            module,
            (ids,),
            target,
            input_names=["ids"],
            output_names=names,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,  # the tracing exporter, whose patterns ONNX Runtime fuses
        )
    facts = backend.facts()
    kept = {key: facts[key] for key in ("version.torch", "parameters")} | {"attention": "exported"}
    Path(description).write_text(json.dumps({"facts": kept, "notes": backend.notes}))


def main(function: str, job_json: str, *arguments: str) -> None:
    job = replace(Job(**json.loads(job_json)), device="cpu", mode="eager")
    backend = None
    try:
        backend = TorchBackend(job)
        {"to_safetensors": to_safetensors, "to_onnx": to_onnx}[function](backend, *arguments)
    except Exception as error:
        traceback.print_exc()
        (Path(job.scratch) / "failure.json").write_text(json.dumps(describe(error, backend)))

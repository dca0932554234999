"""A user's PyTorch module as an ONNX graph, for the shapes of one example."""

import json
from pathlib import Path
from typing import Any

import torch

from duelbench.core.inputs import Inputs, without_asides
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unsupported
from duelbench.worker.backends.pytorch import compiling, onnx_file
from duelbench.worker.backends.pytorch.module import (
    Flat,
    Tensors,
    TorchModuleBackend,
    is_scripted,
    real,
)
from duelbench.worker.backends.pytorch.runtime import array_of
from duelbench.worker.graphs import chain
from duelbench.worker.process.serve import is_unexplained
from duelbench.worker.usercode.arguments import Signature


class _Exported(Flat):
    """Floats come and go in float32, because NumPy has no bfloat16."""

    dtype: torch.dtype

    def forward(self, *tensors: torch.Tensor) -> Tensors:
        given = (one.to(self.dtype) if one.is_floating_point() else one for one in tensors)
        found = {name: real(tensor) for name, tensor in super().forward(*given).items()}
        return {n: t.float() if t.is_floating_point() else t for n, t in found.items()}


class _InOrder(torch.nn.Module):
    def __init__(self, module: _Exported) -> None:
        super().__init__()
        self.module, self.training = module, False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.module(*tensors).values())


def import_ahead() -> None:
    """Import the exporter, for a warm parent. The user's code imports its own libraries."""
    onnx_file.import_exporter()


def _loaded(job: Job, dtype: str) -> TorchModuleBackend:
    (backend := TorchModuleBackend(onnx_file.plain(job, dtype))).load()
    return backend


def to_onnx(job: Job, folder: str, dtype: str, is_traced: bool, example: str) -> None:
    """``example`` is the file of the inputs that are timed."""
    backend, inputs = _loaded(job, dtype), Inputs.load(example)
    backend.observe(inputs)  # so that an error of the code is not taken for the exporter's
    backend.refuse_if_padding_shows(inputs, "an ONNX export")
    batch = without_asides(inputs.batches[0])
    module = _Exported(backend.model, Signature(inputs.batches[0]))
    module.dtype = backend.dtype

    def tensors() -> dict[str, Any]:
        return {name: torch.tensor(array) for name, array in batch.items()}

    found = module(*tensors().values())
    chain.save_probe(Path(folder), batch, {name: array_of(found[name]) for name in found})
    try:
        if is_scripted(backend.model):  # which only the older exporter takes, and only as a whole
            module, is_traced = torch.jit.trace(_InOrder(module), (*tensors().values(),)), True
        subject = onnx_file.Subject(module, tensors(), list(found), axes=None)
        with compiling.with_quirk("exportable_masks"):
            exporter = onnx_file.write(backend, subject, Path(folder), is_traced)
    except Exception as error:
        if not is_unexplained(error, backend):
            raise
        failure = str(error).strip().partition("\n")[0]
        raise Unsupported(f"PyTorch cannot export {job.module} to ONNX: {failure}") from error
    facts = {name: value for name, value in backend.facts().items() if name != "onednn"}
    description = {
        "facts": facts | {"onnx_exporter": exporter},
        "notes": backend.notes,
        "has_graph": True,
        "only_per_shape": False,
    }
    (Path(folder) / chain.DESCRIPTION).write_text(json.dumps(description))


def refuse_if_it_branches(job: Job, timed: str, checked: str) -> None:
    inputs = Inputs.load(timed), Inputs.load(checked)
    _loaded(job, "float32").refuse_if_it_branches(*inputs, "an ONNX export")

"""A user's PyTorch module as an ONNX graph, for the shapes of one example."""

from collections.abc import Mapping
from pathlib import Path

import torch

from duelbench.catalog.precisions import FLOAT32
from duelbench.core.inputs import Array, Inputs, without_asides
from duelbench.protocol.job import Job
from duelbench.worker.backends.pytorch import compiling, onnx_file
from duelbench.worker.backends.pytorch.module import (
    Flat,
    Tensors,
    TorchModuleBackend,
    is_scripted,
    real,
)
from duelbench.worker.backends.pytorch.runtime import array_of
from duelbench.worker.graphs.files import Description
from duelbench.worker.graphs.probe import Probe
from duelbench.worker.process.errors import is_unexplained
from duelbench.worker.usercode.arguments import Signature


class _Exported(Flat):
    """The model with its floats coming and going in float32, because NumPy has no bfloat16."""

    dtype: torch.dtype

    def forward(self, *tensors: torch.Tensor) -> Tensors:
        outputs = super().forward(*(_floats_as(self.dtype, tensor) for tensor in tensors))
        as_reals = {name: real(tensor) for name, tensor in outputs.items()}
        return {name: _floats_as(torch.float32, tensor) for name, tensor in as_reals.items()}


class _InOrder(torch.nn.Module):
    """The model with its outputs in a tuple, as a trace needs them."""

    def __init__(self, module: _Exported) -> None:
        super().__init__()
        self.module = module
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.module(*tensors).values())


def import_ahead() -> None:
    """Import the exporter, for a warm parent. The user's code imports its own libraries."""
    onnx_file.import_exporter()


def to_onnx(job: Job, folder: str, dtype: str, is_traced: bool, example: str) -> None:
    """Write the graph with its probe and description. ``example`` is the timed inputs' file."""
    backend = _loaded_backend(job, dtype)
    inputs = Inputs.load(example)
    backend.observe(inputs)  # so that an error of the code is not taken for the exporter's
    backend.refuse_if_padding_shows(inputs, "an ONNX export")
    batch = without_asides(inputs.batches[0])
    module = _Exported(backend.model, Signature(inputs.batches[0]))
    module.dtype = backend.dtype
    tensors = module(*_tensors_of(batch).values())
    outputs = {name: array_of(tensor) for name, tensor in tensors.items()}
    Probe(batch, outputs).write(Path(folder))
    try:
        if is_scripted(backend.model):  # which only the older exporter takes, and only as a whole
            module = torch.jit.trace(_InOrder(module), tuple(_tensors_of(batch).values()))
            is_traced = True
        subject = onnx_file.Subject(module, _tensors_of(batch), list(outputs), axes=None)
        with compiling.with_quirk("exportable_forms"):
            exporter = onnx_file.write(backend, subject, Path(folder), is_traced)
    except Exception as error:
        if not is_unexplained(error, backend):
            raise
        raise onnx_file.cannot_export(str(job.module), error) from error
    facts = backend.facts() | {"onnx_exporter": exporter}
    facts.pop("onednn", None)  # it tells of PyTorch's kernels, which will not run the graph
    Description(facts=facts, notes=backend.notes).write(Path(folder))


def refuse_if_it_branches(job: Job, timed: str, checked: str) -> None:
    """Raise ``Unsupported`` if the module takes another way for each of these files of inputs."""
    backend = _loaded_backend(job, FLOAT32.name)
    backend.refuse_if_it_branches(Inputs.load(timed), Inputs.load(checked), "an ONNX export")


def _loaded_backend(job: Job, dtype: str) -> TorchModuleBackend:
    backend = TorchModuleBackend(onnx_file.eager_job(job, dtype))
    backend.load()
    return backend


def _tensors_of(batch: Mapping[str, Array]) -> Tensors:
    """Return new copies, since a call of the user's code may change its arguments."""
    return {name: torch.tensor(array) for name, array in batch.items()}


def _floats_as(dtype: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(dtype) if tensor.is_floating_point() else tensor

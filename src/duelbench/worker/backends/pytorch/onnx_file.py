"""Write a module as an ONNX file, with whichever of PyTorch's two exporters can."""

import contextlib
import importlib.util
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from duelbench.protocol.job import Job
from duelbench.worker.backends.pytorch.runtime import TorchRuntime
from duelbench.worker.graphs import chain
from duelbench.worker.process.serve import is_unexplained

#: What the current exporter imports only once it runs. Not every release has each of them.
_IMPORTED_LATE = (
    "networkx",
    "onnxscript.function_libs.torch_lib.ops",
    "torch._functorch.partitioners",
    "torch.export._trace",
    "torch.onnx._internal.exporter._compat",
)


@dataclass(frozen=True)
class Subject:
    module: Any
    example: dict[str, torch.Tensor]
    outputs: list[str]
    #: The free axes of inputs and outputs, by name. None in a graph for one shape.
    axes: dict[str, dict[int, str]] | None
    #: Whether ``forward`` takes its tensors as ``*tensors``.
    is_variadic: bool = True


def import_exporter() -> None:
    for name in _IMPORTED_LATE:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name)


def plain(job: Job, dtype: str) -> Job:
    """The job of the model that is exported."""
    return replace(job, device="cpu", mode="eager", dtype=dtype, options={}, autograd=False)


def write(backend: TorchRuntime, subject: Subject, folder: Path, is_traced: bool) -> str:
    """The name of the exporter that did it."""
    given, file = (subject.module, tuple(subject.example.values())), str(folder / chain.ONNX)
    names = {"input_names": list(subject.example), "output_names": subject.outputs}
    if not is_traced and importlib.util.find_spec("onnxscript"):
        free = subject.axes and tuple(subject.axes[name] for name in subject.example)
        shapes = (free,) if free and subject.is_variadic else free
        try:
            program = torch.onnx.export(
                *given, **names, dynamic_shapes=shapes, dynamo=True, verbose=False
            )
            _rename_namesakes(program.model.graph, subject.outputs)
            program.save(file, external_data=backend.model_bytes() > chain.MOST_INLINE_BYTES)
            return "dynamo"
        except Exception as error:
            if not is_unexplained(error, backend):
                raise
            traceback.print_exc()
    torch.onnx.export(
        *given, file, **names, dynamic_axes=subject.axes, opset_version=17, dynamo=False
    )
    return "torchscript"


def _rename_namesakes(graph: Any, outputs: list[str]) -> None:
    """It names tensors after operators, so an output called ``embedding`` would be there twice."""
    for value in (value for node in graph for value in node.outputs):
        if value.name in outputs and not value.is_graph_output():
            value.name = f"inner_{value.name}"

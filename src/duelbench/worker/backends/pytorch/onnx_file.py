"""Write a module as an ONNX file, with whichever of PyTorch's two exporters can."""

import contextlib
import importlib.util
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from duelbench.protocol.job import Job
from duelbench.worker.backend import Unsupported
from duelbench.worker.backends.pytorch.runtime import TorchRuntime
from duelbench.worker.graphs import files
from duelbench.worker.process.errors import is_unexplained

#: What the current exporter imports only once it runs. Not every release has each of them.
_IMPORTED_LATE = (
    "networkx",
    "onnxscript.function_libs.torch_lib.ops",
    "torch._functorch.partitioners",
    "torch.export._trace",
    "torch.onnx._internal.exporter._compat",
)
#: The first that has layer normalisation as one operator.
_OPSET_OF_A_TRACE = 17


@dataclass(frozen=True)
class Subject:
    """A module to export, with the inputs that the exporter runs it on."""

    module: Any
    example: dict[str, torch.Tensor]
    outputs: list[str]
    #: The free axes of inputs and outputs, by name. None in a graph for one shape.
    axes: dict[str, dict[int, str]] | None
    #: Whether ``forward`` takes its tensors as ``*tensors``.
    is_variadic: bool = True


def import_exporter() -> None:
    """Import the parts of the current exporter that it would import during an export."""
    for name in _IMPORTED_LATE:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name)


def eager_job(job: Job, dtype: str) -> Job:
    """Return the job that builds the model to export: on the CPU, and without any option."""
    return replace(job, device="cpu", mode="eager", dtype=dtype, options={}, autograd=False)


def inherited_facts(backend: TorchRuntime) -> dict[str, str]:
    """Return those tags of a checkpoint in PyTorch that also hold for its graph."""
    facts = backend.facts()
    return {name: facts[name] for name in ("version.torch", "parameters", "model_class")}


def write(backend: TorchRuntime, subject: Subject, folder: Path, is_traced: bool) -> str:
    """Write the graph into the folder, and return the name of the exporter that did it.

    The older exporter takes over if the current one fails, is not installed, or ``is_traced``.
    """
    file = folder / files.ONNX
    if not is_traced and importlib.util.find_spec("onnxscript"):
        try:
            _write_with_current_exporter(subject, file, backend.model_bytes())
            return files.CURRENT_EXPORTER
        except Exception as error:
            if not is_unexplained(error, backend):
                raise
            traceback.print_exc()
    _write_by_tracing(subject, file)
    return files.TRACING_EXPORTER


def cannot_export(model: str, error: Exception) -> Unsupported:
    """Return the refusal for a model on which the last exporter to try has failed."""
    first_line = str(error).strip().partition("\n")[0]
    return Unsupported(f"PyTorch cannot export {model} to ONNX: {first_line}")


def _write_with_current_exporter(subject: Subject, file: Path, model_bytes: int) -> None:
    program = torch.onnx.export(
        subject.module,
        tuple(subject.example.values()),
        input_names=list(subject.example),
        output_names=subject.outputs,
        dynamic_shapes=_dynamic_shapes_of(subject),
        dynamo=True,
        verbose=False,
    )
    _rename_namesakes(program.model.graph, subject.outputs)
    _drop_stack_traces(program.model.graph)
    program.save(str(file), external_data=model_bytes > files.MOST_INLINE_BYTES)


def _write_by_tracing(subject: Subject, file: Path) -> None:
    torch.onnx.export(
        subject.module,
        tuple(subject.example.values()),
        str(file),
        input_names=list(subject.example),
        output_names=subject.outputs,
        dynamic_axes=subject.axes,
        opset_version=_OPSET_OF_A_TRACE,
        dynamo=False,
    )


def _dynamic_shapes_of(subject: Subject) -> Any:
    """Return the inputs' free axes, nested as the arguments of ``forward`` are."""
    if not subject.axes:
        return None
    axes = tuple(subject.axes[name] for name in subject.example)
    return (axes,) if subject.is_variadic else axes


def _drop_stack_traces(graph: Any) -> None:
    """Remove each node's note of the lines of Python that made it.

    The notes would put the user's paths into a graph that is handed over. They would also change
    its digest whenever a line of code moves, and ``export`` refuses a lossy graph that differs.
    """
    for node in graph.all_nodes():
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)


def _rename_namesakes(graph: Any, outputs: list[str]) -> None:
    """Rename each inner tensor that has the name of an output.

    The exporter names tensors after operators, so an output ``embedding`` would be there twice.
    """
    for node in graph:
        for value in node.outputs:
            if value.name in outputs and not value.is_graph_output():
                value.name = f"inner_{value.name}"

"""Read, check and write the float graph that comes before a quantiser."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort

from duelbench.worker.graphs import files
from duelbench.worker.graphs.probe import Probe, check_probe


def load(source: Path) -> Any:
    """Return the graph in that folder, without the types and shapes of its inner tensors."""
    model = onnx.load(source / files.ONNX)
    del model.graph.value_info[:]  # a quantiser transposes weights, and leaves their old shapes
    return model


def load_checked(source: Path) -> Any:
    """Return the graph for a quantiser, once it has given PyTorch's outputs for the probe."""
    check(source, Probe.read(source))
    return load(source)


def check(folder: Path, probe: Probe) -> None:
    """Raise unless the graph in that folder gives PyTorch's outputs for the probe."""
    session = ort.InferenceSession(folder / files.ONNX)
    feed = {graph_input.name: probe.feed[graph_input.name] for graph_input in session.get_inputs()}
    outputs = session.run(list(probe.outputs), feed)
    check_probe(dict(zip(probe.outputs, outputs, strict=True)), probe.outputs)


def save(model: Any, source: Path, target: Path) -> None:
    """Write a graph that was made from the one in ``source`` into the folder ``target``."""
    onnx.save(
        model,
        target / files.ONNX,
        save_as_external_data=files.is_large(source),
        location=f"{files.ONNX}.data",  # which would otherwise be a random name
    )

"""The pass that turns an ONNX graph into OpenVINO's own format."""

from pathlib import Path
from typing import Any

import openvino as ov

from duelbench.worker.graphs import files

MODEL = "model.xml"


def convert(source: Path, target: Path) -> None:
    save(ov.Core().read_model(source / files.ONNX), target)


def save(model: Any, folder: Path) -> None:
    """Write the model with its weights as they are. Left to itself, it would write float16."""
    ov.save_model(model, folder / MODEL, compress_to_fp16=False)


def input_names(model: Any) -> list[str]:
    """Return the names that the inputs of a model, compiled or not, had in the ONNX graph."""
    return [port.node.friendly_name for port in model.inputs]

"""What the passes know of the graphs that ONNX Runtime GenAI's builder writes."""

import re
from pathlib import Path
from typing import Any

import onnx_ir as ir

from duelbench.worker.graphs import files

#: The builder names a product by its path, as in ``/model/layers.7/mlp/up_proj/MatMul``.
_PART_OF_A_LAYER = re.compile(r"layers\.(\d+)/(attn|mlp)/")


def load(folder: Path) -> Any:
    return ir.load(folder / files.ONNX)


def save(model: Any, folder: Path) -> None:
    ir.save(model, folder / files.ONNX, external_data=f"{files.ONNX}.data")


def constant(model: Any, name: str, array: Any) -> Any:
    """Add a constant to the graph, and return it."""
    value = ir.val(name, const_value=ir.tensor(array, name=name))
    model.graph.register_initializer(value)
    return value


def weights_of(value: Any) -> Any:
    return value.const_value.numpy()


def products_by_part(model: Any) -> dict[str, list[Any]]:
    """Return the linear layers, grouped into parts such as ``7.attn``, ``7.mlp`` and the head."""
    parts: dict[str, list[Any]] = {}
    for node in model.graph:
        if node.op_type == "MatMul" and node.inputs[1].is_initializer():
            in_a_layer = _PART_OF_A_LAYER.search(node.name)
            part = ".".join(in_a_layer.groups()) if in_a_layer else "head"
            parts.setdefault(part, []).append(node)
    return parts


def weight_count(products: list[Any]) -> int:
    return sum(int(node.inputs[1].const_value.size) for node in products)

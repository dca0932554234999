"""The pass that runs ONNX Runtime's optimiser for Transformers."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.fusion_utils import FusionUtils
from onnxruntime.transformers.onnx_model import OnnxModel

from duelbench.worker.graphs import files

#: Attention reshapes a linear layer's output to (batch, length, heads, size of a head).
_AXES_OF_HEADS = 4
_HEADS_AXIS = 2


def fuse(source: Path, target: Path, model_type: str, kind: str) -> dict[str, str]:
    """Write the graph with its patterns fused, and return tags on those that matched."""
    model = onnx.load(source / files.ONNX)
    operators_before = Counter(node.op_type for node in model.graph.node)
    _spell_out_heads(OnnxModel(model))
    # Level 0 leaves the session's own optimisations to the session.
    fused = optimizer.optimize_model(model, _patterns_for(model_type, kind), opt_level=0)
    matched = Counter(fused.get_fused_operator_statistics()) - operators_before
    if not matched:
        raise RuntimeError(f"options.fusions=true, but no fusion matches the graph of {model_type}")
    fused.save_model_to_file(
        str(target / files.ONNX), use_external_data_format=files.is_large(source)
    )
    listed = ", ".join(f"{count} {name}" for name, count in sorted(matched.items()))
    return {"fusions": "true", "fused_operators": listed}


def _spell_out_heads(graph: OnnxModel) -> None:
    """Write the number of heads wherever a reshape into heads leaves it open, as -1.

    The optimiser reads the number there. Given -1, it fuses nothing, or makes a broken kernel.
    """
    FusionUtils(graph).remove_identity_nodes()  # through which layers share equal biases
    producers = graph.output_name_to_node()
    for reshape in graph.get_nodes_by_op_type("Reshape"):
        linear_layer = graph.match_parent_path(reshape, ["Add", "MatMul"], [0, None], producers)
        if not linear_layer:
            continue
        _, bias = graph.get_constant_input(linear_layer[0])
        if bias is None:
            continue
        shape = graph.get_constant_value(reshape.input[1])
        concat = producers.get(reshape.input[1])
        if shape is not None:  # as in a graph for one shape
            heads = _open_number_of_heads(list(shape), bias.size)
            if heads:
                spelled_out = [*shape[:_HEADS_AXIS], heads, shape[-1]]
                reshape.input[1] = _add_integers(graph, spelled_out, reshape)
        elif concat is not None and concat.op_type == "Concat":
            parts = [graph.get_constant_value(name) for name in concat.input]
            sizes = [part.item() if part is not None and part.size == 1 else None for part in parts]
            heads = _open_number_of_heads(sizes, bias.size)
            if heads:
                concat.input[_HEADS_AXIS] = _add_integers(graph, [heads], reshape)


def _open_number_of_heads(shape: list[int | None], width: int) -> int | None:
    """Return what -1 stands for, if the shape splits a layer of that width into heads."""
    if len(shape) != _AXES_OF_HEADS or shape[_HEADS_AXIS] != -1:
        return None
    head_size = shape[-1]
    return width // head_size if head_size and width % head_size == 0 else None


def _add_integers(graph: OnnxModel, values: list[int], reshape: onnx.NodeProto) -> str:
    """Add a constant for that reshape to the graph, and return its name."""
    name = f"{reshape.output[0]}_heads"
    graph.add_initializer(numpy_helper.from_array(np.array(values, np.int64), name))
    return name


def _patterns_for(model_type: str, kind: str) -> str:
    """Return the architecture whose patterns to look for: its own, or the usual one of its kind."""
    if model_type in optimizer.MODEL_TYPES:
        return model_type
    return "gpt2" if kind == "decoder" else "bert"

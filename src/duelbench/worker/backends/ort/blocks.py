"""The pass that stores weights in blocks of int8, each with a scale of its own."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.quantization import matmul_nbits_quantizer
from onnxruntime.quantization.onnx_model import ONNXModel

from duelbench.worker.backends.ort import float_graph
from duelbench.worker.graphs.probe import Probe

_BLOCK_SIZE = 128
#: The kernel's ``accuracy_level`` that multiplies in int8. By default it would do so in floats.
_MULTIPLY_IN_INT8 = 4
#: What a fused attention can have in common with the kernel that takes no weights.
_SHARED_ATTRIBUTES = {"num_heads", "mask_filter_value", "scale", "unidirectional"}
_INPUTS_OF_ATTENTION = ("input", "weights", "bias", "mask", "past", "attention_bias")


def in_blocks(source: Path, target: Path) -> dict[str, str]:
    """Write the graph with its linear layers in blocks, which need no rows and no VNNI."""
    model = float_graph.load(source)
    # The quantiser reaches only a MatMul.
    ONNXModel(model).replace_gemm_with_matmul()
    _take_weights_out_of_attention(model.graph)
    ONNXModel(model).clean_initializers()
    with tempfile.TemporaryDirectory() as folder:
        float_graph.save(model, source, Path(folder))
        float_graph.check(Path(folder), Probe.read(source))
        model = float_graph.load(Path(folder))  # saving a large one has taken its weights away
    matmul_nbits_quantizer.logger.setLevel(logging.WARNING)  # it would log each node
    settings = matmul_nbits_quantizer.DefaultWeightOnlyQuantConfig(
        block_size=_BLOCK_SIZE, is_symmetric=True, accuracy_level=_MULTIPLY_IN_INT8, bits=8
    )
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(model, algo_config=settings)
    quantizer.process()
    float_graph.save(quantizer.model.model, source, target)
    return {"int8_block_size": str(_BLOCK_SIZE)}


def _take_weights_out_of_attention(graph: Any) -> None:
    """Replace each fused attention with three linear layers, and a kernel for the rest."""
    constants = {constant.name: constant for constant in graph.initializer}
    nodes = []
    for node in graph.node:
        inputs = dict(zip(_INPUTS_OF_ATTENTION, node.input, strict=False))
        if not _can_take_apart(node, inputs) or inputs["weights"] not in constants:
            nodes.append(node)
            continue
        parts = np.split(numpy_helper.to_array(constants[inputs["weights"]]), 3, axis=1)
        outputs = [f"{node.name}_{role}" for role in ("queries", "keys", "values")]
        for output, weights in zip(outputs, parts, strict=True):
            graph.initializer.append(numpy_helper.from_array(weights, f"{output}_weights"))
            factors = [inputs["input"], f"{output}_weights"]
            nodes.append(onnx.helper.make_node("MatMul", factors, [output], output))
        others = [inputs.get(name, "") for name in ("bias", "mask", "attention_bias")]
        rest = onnx.helper.make_node(
            "MultiHeadAttention", outputs + others, node.output, node.name, domain=node.domain
        )
        rest.attribute.extend(node.attribute)
        nodes.append(rest)
    del graph.node[:]
    graph.node.extend(nodes)


def _can_take_apart(node: Any, inputs: dict[str, str]) -> bool:
    """Return whether it is an attention of the usual kind. Others count as floats in the tags."""
    if node.op_type != "Attention" or node.domain != "com.microsoft":
        return False
    is_usual = {attribute.name for attribute in node.attribute} <= _SHARED_ATTRIBUTES
    return is_usual and len(node.output) == 1 and not inputs.get("past")

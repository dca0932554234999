"""The pass that spreads a decoder's outliers over all channels, and leaves its scores as they are.

A few channels between the layers are far larger than the rest. They set the scale of their whole
block, whose other values then lose their digits. An RMS norm without gains treats every direction
alike, so those channels can be turned by any rotation: each layer turns its input back in its first
weights, and turns its output in its last. That costs nothing in a call.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from duelbench.core.inputs import Array
from duelbench.worker.backends.ort.decoder import graph

#: By the builder's names: the norms between the layers, and the nodes that add to what they read.
_NORM = re.compile(r"/(input|post_attention|final_norm)_layernorm/")
_LAST_OF_A_PART = re.compile(r"/(embed_tokens|o_proj|down_proj)/")


def rotate(source: Path, target: Path, width: int) -> dict[str, str]:
    """Write the graph with rotated channels. The next pass holds it against PyTorch."""
    model = graph.load(source)
    random_matrix = np.random.default_rng(0).normal(size=(width, width))
    rotation = np.linalg.qr(random_matrix).Q.astype(np.float32)
    gains = None  # of the latest norm, since the nodes come in the order in which they run
    for node in model.graph:
        constant = next((one for one in node.inputs if one and one.is_initializer()), None)
        if constant is None:
            continue
        if _NORM.search(node.name):
            gains = graph.weights_of(constant).copy()
            _set(constant, np.ones_like(gains))
        elif _LAST_OF_A_PART.search(node.name):  # a matrix, or a bias
            _set(constant, graph.weights_of(constant) @ rotation)
        elif node.op_type == "MatMul":
            assert gains is not None
            _set(constant, rotation.T @ (gains[:, None] * graph.weights_of(constant)))
    graph.save(model, target)
    return {"rotated": "true"}


def _set(constant: Any, array: Array) -> None:
    constant.const_value = ir.tensor(array, name=constant.name)

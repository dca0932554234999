"""The pass that stores a decoder's linear layers in blocks of 8 or 4 bits."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from duelbench.catalog.decoders import BLOCK_SIZE, KEEP_INT8
from duelbench.worker.backends.ort.decoder import graph
from duelbench.worker.backends.ort.decoder.bits import BITS_FILE
from duelbench.worker.backends.ort.decoder.following import check_float_graph
from duelbench.worker.backends.ort.decoder.harm import HARM_FILE
from duelbench.worker.backends.ort.decoder.rounding import rounded

#: The kernel's ``accuracy_level`` that multiplies in int8. In floats it is many times slower.
_MULTIPLY_IN_INT8 = 4


def in_blocks(
    source: Path, target: Path, bits: int, block_size: int, kept_percentage: int
) -> dict[str, str]:
    """Write the graph in blocks, once it has given PyTorch's scores in floats.

    Up to ``kept_percentage`` of the weights get 8 bits, by the harm that the pass before measured.
    """
    check_float_graph(source)
    model = graph.load(source)
    parts = graph.products_by_part(model)
    kept = []
    if kept_percentage:
        harm = json.loads((source / HARM_FILE).read_text())
        sizes = {part: graph.weight_count(products) for part, products in parts.items()}
        kept = most_harmful(harm, sizes, kept_percentage / 100)
    for part, products in parts.items():
        for node in products:
            _quantize(model, node, 8 if part in kept else bits, block_size)
    graph.save(model, target)
    _note_bits(target)

    tags = {BLOCK_SIZE: str(block_size), KEEP_INT8: str(kept_percentage)}
    return tags | {"int8_layers": " ".join(kept)} if kept else tags


def most_harmful(harm: Mapping[str, float], sizes: Mapping[str, int], share: float) -> list[str]:
    """Return the parts that do most harm for their size, as many as fit into a share of all."""
    room = share * sum(sizes.values())
    kept = []
    for part in sorted(sizes, key=lambda part: -harm[part] / sizes[part]):
        if sizes[part] <= room:
            kept.append(part)
            room -= sizes[part]
    return kept


def _quantize(model: Any, node: Any, bits: int, block_size: int) -> None:
    """Replace one product with the kernel for weights in blocks."""
    activations, floats = node.inputs
    weights = graph.weights_of(floats)
    blocks = rounded(weights, bits, block_size)
    integers = graph.constant(model, f"{node.name}.integers", blocks.packed)
    scales = graph.constant(model, f"{node.name}.scales", blocks.scales)
    attributes = dict(zip("KN", weights.shape, strict=True))
    attributes |= {"bits": bits, "block_size": block_size, "accuracy_level": _MULTIPLY_IN_INT8}
    inputs = [activations, integers, scales]
    in_blocks = ir.node("MatMulNBits", inputs, attributes, domain="com.microsoft", name=node.name)
    ir.convenience.replace_nodes_and_values(
        model.graph, node, [node], [in_blocks], node.outputs, in_blocks.outputs
    )
    del model.graph.initializers[floats.name]


def _note_bits(folder: Path) -> None:
    """Read each product's bits back from the written graph, for the worker that proves them."""
    nodes = graph.load(folder).graph
    bits = {
        node.name: node.attributes["bits"].as_int()
        for node in nodes
        if node.op_type == "MatMulNBits"
    }
    (folder / BITS_FILE).write_text(json.dumps(bits))

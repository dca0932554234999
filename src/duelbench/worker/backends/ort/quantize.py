"""The passes that run ONNX Runtime's quantisers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization

from duelbench.catalog.recipes import PLAIN
from duelbench.core.inputs import Inputs
from duelbench.worker.backends.ort import float_graph
from duelbench.worker.graphs import files
from duelbench.worker.graphs.feeds import feed_of

#: Not the embeddings: looking a row up gains no speed from int8, and it costs agreement.
_SCALED_PER_CALL = ["MatMul", "Attention"]
#: Without a calibration, a convolution in int8 is slower than one in floats.
_CALIBRATED = ["MatMul", "Gemm", "Conv"]
#: A Transformer's products have outliers, which one scale for all outputs would flatten.
_WITH_FLOAT_OUTPUTS = ["MatMul", "Gemm"]
_PLAIN = {"recipe": PLAIN.name}
_FLOAT = onnx.TensorProto.FLOAT
#: The outputs of fused operators have no type that ONNX could infer.
_UNTYPED_ARE_FLOATS = {"DefaultTensorType": _FLOAT}


def with_scales_per_call(source: Path, target: Path, weight_bits: int) -> dict[str, str]:
    """Write the graph in int8, such that each call works out the scales of its activations."""
    model = float_graph.load_checked(source)
    return _PLAIN | write_per_call(model, source, target, weight_bits, left_out=[])


def with_calibrated_scales(
    source: Path, target: Path, weight_bits: int, calibration: Inputs
) -> dict[str, str]:
    """Write the graph in int8, with the scales that its activations have on these inputs."""
    model = float_graph.load_checked(source)
    products = _products_with_weights(model)
    return _PLAIN | write_calibrated(model, source, target, weight_bits, calibration, products)


def write_per_call(
    model: Any, source: Path, target: Path, weight_bits: int, left_out: Sequence[Any]
) -> dict[str, str]:
    """Quantise the model from ``source``, but for the nodes that are left out."""
    # The quantiser turns each Gemm into a MatMul, and names that after it.
    names = [f"{node.name}_MatMul" if node.op_type == "Gemm" else node.name for node in left_out]
    quantization.quantize_dynamic(
        model,
        target / files.ONNX,
        _SCALED_PER_CALL,
        nodes_to_exclude=names,
        extra_options=dict(_UNTYPED_ARE_FLOATS),
        **_settings_for_weights(source, weight_bits),
    )
    return {"int8_weight_bits": str(weight_bits)}


def write_calibrated(
    model: Any,
    source: Path,
    target: Path,
    weight_bits: int,
    calibration: Inputs,
    nodes: Sequence[Any],
) -> dict[str, str]:
    """Quantise these nodes of the model from ``source``, with their ranges on these inputs."""
    _declare_as_floats(model, nodes)
    float_outputs = {"OpTypesToExcludeOutputQuantization": _WITH_FLOAT_OUTPUTS}
    quantization.quantize_static(
        model,
        target / files.ONNX,
        _CalibrationReader(model, calibration),
        op_types_to_quantize=sorted({*_CALIBRATED, *(node.op_type for node in nodes)}),
        nodes_to_quantize=[node.name for node in nodes],
        activation_type=quantization.QuantType.QUInt8,
        extra_options=_UNTYPED_ARE_FLOATS | float_outputs,
        **_settings_for_weights(source, weight_bits),
    )
    return {"int8_weight_bits": str(weight_bits)}


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, model: Any, calibration: Inputs) -> None:
        names = [graph_input.name for graph_input in model.graph.input]
        self._feeds = (feed_of(names, batch) for batch in calibration.batches)

    def get_next(self) -> Any:
        return next(self._feeds, None)


def _settings_for_weights(source: Path, weight_bits: int) -> dict[str, Any]:
    return {
        "per_channel": True,
        "weight_type": quantization.QuantType.QInt8,
        "reduce_range": weight_bits < 8,
        "use_external_data_format": files.is_large(source),
    }


def _products_with_weights(model: Any) -> list[Any]:
    """Return the nodes to calibrate. Products of two activations are not among them."""
    weights = {weight.name for weight in model.graph.initializer}
    nodes = model.graph.node
    return [node for node in nodes if node.op_type in _CALIBRATED and node.input[1] in weights]


def _declare_as_floats(model: Any, products: Sequence[Any]) -> None:
    """Give a type to what the products take and give, since calibration skips untyped tensors."""
    graph = model.graph
    typed = {tensor.name for tensor in (*graph.input, *graph.output, *graph.initializer)}
    activations = {name for node in products for name in (node.input[0], *node.output)}
    for name in sorted(activations - typed):
        graph.value_info.append(onnx.helper.make_tensor_value_info(name, _FLOAT, None))

"""The passes that run ONNX Runtime's quantisers."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from onnxruntime import quantization

from duelbench.core.inputs import Inputs
from duelbench.worker.graphs import files
from duelbench.worker.graphs.feeds import feed_of
from duelbench.worker.graphs.probe import Probe, check_probe

#: Not the embeddings: looking a row up gains no speed from int8, and it costs agreement.
_SCALED_PER_CALL = ["MatMul", "Attention"]
#: Without a calibration, a convolution in int8 is slower than one in floats.
_CALIBRATED = ["MatMul", "Gemm", "Conv"]
#: A Transformer's products have outliers, which one scale for all outputs would flatten.
_WITH_FLOAT_OUTPUTS = ["MatMul", "Gemm"]
_FLOAT = onnx.TensorProto.FLOAT
#: The outputs of fused operators have no type that ONNX could infer.
_UNTYPED_ARE_FLOATS = {"DefaultTensorType": _FLOAT}


def with_scales_per_call(source: Path, target: Path, weight_bits: int) -> dict[str, str]:
    """Write the graph in int8, such that each call works out the scales of its activations."""
    quantization.quantize_dynamic(
        _checked_model(source),
        target / files.ONNX,
        _SCALED_PER_CALL,
        extra_options=dict(_UNTYPED_ARE_FLOATS),
        **_settings_for_weights(source, weight_bits),
    )
    return {"int8_weight_bits": str(weight_bits)}


def with_calibrated_scales(
    source: Path, target: Path, weight_bits: int, calibration: Inputs
) -> dict[str, str]:
    """Write the graph in int8, with the scales that its activations have on these inputs."""
    model = _checked_model(source)
    products = _products_with_weights(model)
    _declare_as_floats(model, products)
    float_outputs = {"OpTypesToExcludeOutputQuantization": _WITH_FLOAT_OUTPUTS}
    quantization.quantize_static(
        model,
        target / files.ONNX,
        _CalibrationReader(model, calibration),
        op_types_to_quantize=_CALIBRATED,
        nodes_to_quantize=[node.name for node in products],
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


def _checked_model(source: Path) -> Any:
    """Return the float graph for a quantiser, once it has given PyTorch's outputs for the probe."""
    _check(source)
    model = onnx.load(source / files.ONNX)
    del model.graph.value_info[:]  # the quantiser transposes weights, and leaves their old shapes
    return model


def _check(source: Path) -> None:
    session = ort.InferenceSession(source / files.ONNX)
    probe = Probe.read(source)
    feed = {graph_input.name: probe.feed[graph_input.name] for graph_input in session.get_inputs()}
    outputs = session.run(list(probe.outputs), feed)
    check_probe(dict(zip(probe.outputs, outputs, strict=True)), probe.outputs)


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


def _declare_as_floats(model: Any, products: list[Any]) -> None:
    """Give a type to what the products take and give, since calibration skips untyped tensors."""
    graph = model.graph
    typed = {tensor.name for tensor in (*graph.input, *graph.output, *graph.initializer)}
    activations = {name for node in products for name in (node.input[0], *node.output)}
    for name in sorted(activations - typed):
        graph.value_info.append(onnx.helper.make_tensor_value_info(name, _FLOAT, None))
